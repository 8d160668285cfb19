"""The check that a GPU gets before its first op. A second CPU stands in for it."""

import random

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_callbacks

import tf_sparse_ops as tso
from tests.support import assert_equal, int_input, raises
from tests.support.processes import run_python
from tf_sparse_ops._src import proof, target
from tf_sparse_ops.check import _comparison

pytestmark = pytest.mark.native("only kernels are proven")


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Forgets all but the files, and meets a GPU of this model."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def start(cases=None, model="card"):
        monkeypatch.setattr(proof, "gpus", lambda: {model: "CPU:1"})
        monkeypatch.setattr(proof, "OF_THIS_PROCESS", proof.Proof())
        if cases:
            monkeypatch.setattr(_comparison, "OPS", cases)

    return start


def an_op():
    return tso.send_u_recv([1.0, 2.0], [0, 1], [1, 1])


def wrong_there():
    return an_op() + float(tf.zeros([1]).device.endswith("CPU:1"))


def refused_there():
    if tf.zeros([1]).device.endswith("CPU:1"):
        raise tf.errors.InternalError(None, None, "CUDA: too old. Update the driver.")
    return an_op()


@pytest.mark.parametrize(
    ("case", "text"), [(wrong_there, "is off by 1"), (refused_there, "Update the driver.")]
)
def test_a_failure_stops_every_kernel_and_names_the_way_round(new_process, tmp_path, case, text):
    new_process({"sums": case})
    for part in "CPU:1, a card. In sums: ", text, "TSO_PORTABLE=1":
        with raises(RuntimeError, part):
            an_op()
    with tso.portable():
        assert_equal(an_op(), [0, 3])
    assert not list(tmp_path.iterdir())


def test_a_pass_is_remembered_for_that_card_and_driver_alone(new_process, monkeypatch):
    new_process({"sums": an_op})
    an_op()
    new_process({"sums": wrong_there})
    an_op()
    new_process(model="another card")
    with raises(RuntimeError, "another card"):
        an_op()
    new_process()
    monkeypatch.setattr(proof.c_interface, "tso_cuda_driver", lambda: -1)
    with raises(RuntimeError, "failed their check"):
        an_op()


def test_a_cache_that_cannot_be_written_only_costs_the_proof_again(new_process, tmp_path):
    (tmp_path / "tf_sparse_ops").touch()
    new_process({"sums": an_op})
    assert_equal(an_op(), [0, 3])


def test_a_seeded_run_is_the_same_with_the_real_proof_in_its_first_step(new_process):
    def run(before_training):
        keras.backend.clear_session()
        keras.utils.set_random_seed(0)
        keras.config.set_dtype_policy("mixed_bfloat16")
        model = keras.Model(ids := int_input(2), tso.layers.EmbeddingBag(9, 2)(ids))
        model.compile(tso.optimizers.Adam(0.1), "mse")
        before_training()
        model.fit(np.arange(8).reshape(4, 2), np.ones((4, 2)), verbose=0)
        after = random.random(), np.random.rand(), float(tf.random.uniform([]))
        return model.get_weights()[0].tolist(), after, tso.layers.GCNConv(1).name

    assert run(lambda: None) == run(new_process)
    assert proof._record_of("card").exists()


@pytest.mark.slow
@pytest.mark.skipif(not tso.build_info()["cuda"], reason="this build has no GPU kernels")
def test_the_proof_runs_every_gpu_kernel(monkeypatch):
    monkeypatch.setattr(target, "_sees_an_accelerator", lambda: True)
    ran = set()
    op_callbacks.add_op_callback(note := lambda op_type, *_, **__: ran.add(op_type))
    try:
        assert _comparison.first_problem_on("CPU:1") is None
    finally:
        op_callbacks.remove_op_callback(note)
    registered = kernels.get_all_registered_kernels().kernel
    on_gpus = {each.op for each in registered if each.device_type == "GPU"}
    # Only models that 0.1.0 exported hold this one.
    assert {op for op in on_gpus - ran if op.startswith("Tso>")} == {
        "Tso>SparseApplyRowwiseAdagrad"
    }


@pytest.mark.slow
def test_the_setting_takes_the_portable_forms_in_every_thread(monkeypatch):
    monkeypatch.setenv("TSO_PORTABLE", "1")
    program = """
import concurrent.futures, tensorflow as tf, tf_sparse_ops as tso
bag = tf.function(lambda: tso.embedding_bag([[1.0]], [[0]]))
graph = concurrent.futures.ThreadPoolExecutor().submit(bag.get_concrete_function).result().graph
print(any(op.type.startswith("Tso>") for op in graph.get_operations()))"""
    assert run_python("-c", program).stdout.strip() == "False"
