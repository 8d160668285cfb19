"""Training steps against TensorFlow's registry of GPU kernels."""

import keras
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from python.examples.node_classification import OnWholeGraph
from tests.placement import steps
from tests.placement.audit import audit, live_ops

pytestmark = [
    pytest.mark.skipif(
        not (tso.build_info()["cuda"] and tf.test.is_built_with_cuda()),
        reason="this build, or this TensorFlow, has no CUDA",
    ),
    pytest.mark.filterwarnings("ignore:.*touches the whole table"),
]

MAY_BE_ON_HOST = ("StringToHashBucket", "Fingerprint", "Tso>AdmitIds", "Tso>FindIds")
MAY_BE_ON_HOST += "Tso>PlanIds", "Tso>TakeFreshRows", "Tso>CheckFeatures"
CHECK = {"Assert", "StringFormat"}
# docs/gpu.md lists these. Every other step makes the host wait only inside our own ops.
WAITS = {
    "EmbeddingBag sparse": CHECK,
    "HashedEmbeddingBag sparse single": CHECK | {"Reshape", "Tso>SendRecv"},
    "HashedFields": CHECK | {"If", "Range", "Reshape"},
    "EmbeddingCollection sparse": CHECK,
    "EmbeddingBag shards": {"Reshape"},
    "GCNConv weighted": CHECK,
    "GCNConv sparse": CHECK | {"StridedSlice"},
    "RGCNConv": CHECK | {"Range", "Reshape", "Tso>TypedProducts", "Unique"},
    "EdgeSoftmax lists": CHECK | {"Tso>EdgeSoftmax"},
    "GraphPool": CHECK,
    "DropEdge": {"Where"},
    "Retrieval": {"Where"},
    "Catalogue": CHECK | {"Pack", "Unique", "Where"},
    "clipping": {"Unique"},
    "LossScaleOptimizer": {"If"},
}
IN_EVERY_RUN = {
    "EmbeddingCollection",
    "EmbeddingBag sparse",
    "GCNConv",
    "GATConv",
    "TypedConv",
    "Ftrl",
}

OURS = tso.optimizers
OPTIMIZERS = {
    "Adam": lambda: OURS.Adam(amsgrad=True, weight_decay=0.1, use_ema=True),
    "Adagrad": OURS.Adagrad,
    "RowwiseAdagrad": OURS.RowwiseAdagrad,
    "Ftrl": lambda: OURS.Ftrl(beta=1.0),
    "Split": lambda: OURS.Split(OURS.Ftrl(), keras.optimizers.Adam()),
    "LossScaleOptimizer": lambda: OURS.LossScaleOptimizer(OURS.Adam()),
    "clipping": lambda: OURS.Adam(global_clipnorm=1.0),
}


def crossed(names, types):
    return [
        pytest.param(
            name, each, marks=[] if name in IN_EVERY_RUN and each == types[0] else pytest.mark.slow
        )
        for name in names
        for each in types
    ]


def assert_stays_on_the_gpu(name, graph):
    found = audit(graph)
    assert not [op for op in found.on_host if not op.startswith(MAY_BE_ON_HOST)]
    assert found.waits == WAITS.get(name, set())


def our_ops(graph):
    return [op for op in live_ops(graph) if op.type.startswith("Tso>")]


@pytest.mark.parametrize(
    ("name", "policy"), crossed(steps.STEPS, ["float32", "mixed_float16", "mixed_bfloat16"])
)
def test_a_layers_step_stays_on_the_gpu(name, policy):
    keras.config.set_dtype_policy(policy)
    graph = steps.STEPS[name].traced()
    assert_stays_on_the_gpu(name, graph)
    if name in steps.ON_A_GRAPH and name != "RGCNConv":
        # tests/cuda/waits_test.cc shows that an op which is given its groups does not wait.
        on_edges = [op for op in our_ops(graph) if op.type != "Tso>ApplyRows"]
        assert on_edges
        assert all(op.get_attr("Ndst") == 3 for op in on_edges)


@pytest.mark.parametrize(("name", "dtype"), crossed(OPTIMIZERS, ["bfloat16", "float16", "float32"]))
def test_an_optimizers_step_stays_on_the_gpu(name, dtype):
    step = steps.Step(lambda: tso.layers.EmbeddingBag(9, 4, dtype=dtype), [steps.IDS])
    assert_stays_on_the_gpu(name, step.traced(OPTIMIZERS[name]()))


def test_a_collections_step_is_two_of_our_ops_however_many_its_tables():
    graph = steps.collection(["one", "dense", "ragged"], count=4).traced()
    assert [op.type for op in our_ops(graph)] == ["Tso>LookupFeatures", "Tso>StepFeatures"]


def test_a_dynamic_tables_map_waits_for_nothing_on_the_gpu():
    ops = our_ops(steps.STEPS["EmbeddingCollection dynamic"].traced())
    (check,) = (op for op in ops if op.type == "Tso>CheckFeatures")
    assert "CPU" in check.device


def test_the_audit_sees_a_size_that_comes_back_from_the_gpu():
    def waits(size_of):
        step = tf.function(lambda x: tf.reshape(x, [size_of(x) * 2, 4]), autograph=False)
        return audit(step.get_concrete_function(steps.ROWS).graph).waits

    assert waits(lambda x: tf.shape(x, tf.int64)[0]) == {"Reshape"}
    assert not waits(lambda x: tf.shape(x)[0])


def test_every_layer_and_optimizer_has_a_step():
    assert {name.split()[0] for name in steps.STEPS} == set(tso.layers.__all__) - {"GraphLayer"}
    assert set(OPTIMIZERS) > set(OURS.__all__)


def test_the_audit_sees_a_missing_kernel_a_kernel_for_the_host_and_a_wait():
    def step(ids, x):
        tf.debugging.Assert(tf.reduce_all(x > 0), ["x"])
        pairs = tf.unstack(tf.reshape(ids, [2, -1]))
        return (
            tf.pad(ids, [[0, 1]]),
            pairs,
            tf.pad(x, [[0, 1]]),
            tf.pad(tf.shape(x, tf.int64), [[0, 1]]),
        )

    found = audit(tf.function(step).get_concrete_function(steps.LIST, steps.WEIGHTS).graph)
    assert found.on_host == {"Pad(int64/int32)", "Unpack(int64)"}
    assert found.waits & {"If", "Assert"}


def test_a_step_of_the_example_on_a_whole_graph_is_fed_only_nodes_and_labels():
    x, graph = keras.Input([8]), tso.Graph.keras_input()
    network = keras.Model((x, graph), tso.layers.GCNConv(2)(x, graph))
    model = OnWholeGraph(network, tf.ones([5, 8]), tso.Graph([0], [1], 5))
    model(tf.constant([0]))
    model.compile(tso.optimizers.Adam(), "mse")
    assert not model.jit_compile
    step = tf.function(model.train_step).get_concrete_function((steps.LIST, steps.WEIGHTS))
    assert len(step.inputs) - len(step.captured_inputs) == 2
    assert any(each.shape == [5, 8] for each in step.captured_inputs)
