"""`tso.export`: the forms of its inputs, and what a fresh process makes of it."""

import json
import pickle

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import assert_close, int_input, invalid, raises, reloaded, to_numpy
from tests.support.processes import run_python
from tf_sparse_ops import layers

SERVER = """
import json, pickle, sys
import tensorflow as tf
folder, kernels = sys.argv[1], sys.argv[2] == "True"
if kernels:
    import tf_sparse_ops
answers = {}
for name, request in pickle.loads(open(f"{folder}/requests", "rb").read()).items():
    loaded = tf.saved_model.load(f"{folder}/{name}")
    signature = loaded.signatures["serving_default"]
    assert sorted(signature.structured_input_signature[1]) == sorted(request), name
    tensors = {key: tf.constant(value) for key, value in request.items()}
    answers[name] = signature(**tensors)["output_0"].numpy().tolist()
assert ("tf_sparse_ops" in sys.modules) == kernels
print(json.dumps(answers))
"""
EDGES = {"src": np.array([0, 1, 2, 2]), "dst": np.array([1, 0, 1, 0])}


def graph_request(name, num_dst=3):
    parts = EDGES | {"num_src": np.int64(3), "num_dst": np.int64(num_dst)}
    return {f"{name}_{part}": value for part, value in parts.items()}


def ragged():
    tags = int_input(None, ragged=True, name="tags")
    model = keras.Model(tags, layers.EmbeddingBag(9, 2, "mean")(tags))
    request = {"tags_values": np.array([3, 4, 8]), "tags_row_splits": np.array([0, 2, 2, 3])}
    return model, None, [tf.RaggedTensor.from_row_splits(*request.values())], request


def sparse():
    seen = int_input(2, sparse=True, name="seen")
    model = keras.Model(seen, layers.EmbeddingBag(9, 2, "sqrtn")(seen))
    parts = {"indices": [[2, 1], [0, 0], [2, 0]], "values": [5, 7, 0], "dense_shape": [3, 2]}
    request = {f"seen_{part}": np.array(value) for part, value in parts.items()}
    return model, None, [tf.SparseTensor(*request.values())], request


def strings_in_a_dict():
    inputs = {
        "city": keras.Input([], dtype="string", name="city"),
        "user": keras.Input([], dtype="string", name="user"),
        "words": keras.Input([None], dtype="string", ragged=True, name="words"),
    }
    tables = {"user": tso.Table(9, 2, ids="dynamic"), "words": tso.Table(99, 3, ids="hash")}
    embed = layers.EmbeddingCollection(tables | {"city": tso.Table(3, 1)}, concat=True)
    embed.set_table("user", [[1.0, 2.0]], ids=["ann"])
    cities = keras.layers.StringLookup(vocabulary=["oslo", "lima"])(inputs["city"])
    model = keras.Model(inputs, embed(inputs | {"city": cities}))
    dense, words = {"city": ["lima", "pune"], "user": ["bo", "ann"]}, ["red", "shoe"]
    features = {name: tf.constant(value) for name, value in dense.items()}
    request = dense | {"words_values": words, "words_row_splits": np.array([0, 0, 2])}
    return model, None, [features | {"words": tf.ragged.constant([[], words])}], request


def functional_graph():
    x, graph = keras.Input([3], name="x"), tso.Graph.keras_input("g")
    model = keras.Model((x, graph), layers.GCNConv(2)(x, graph))
    request = {"x": np.eye(3, dtype=np.float32)} | graph_request("g")
    return model, None, [(tf.eye(3), tso.Graph(*EDGES.values(), 3))], request


class Block(keras.Model):
    def call(self, inputs):
        return inputs["graph"].send_u_recv(inputs["x"], "mean")


def subclassed_graph():
    model, x = Block(), np.eye(3, dtype=np.float32)
    inputs = {"x": tf.constant(x), "graph": tso.Graph(*EDGES.values(), 3, 2)}
    signature = [{"x": tf.TensorSpec([None, 3]), "graph": tso.Graph.keras_input("block")}]
    return model, signature, [inputs], {"x": x} | graph_request("block", 2)


class RowLengths(keras.Layer):
    def call(self, ids):
        return tf.cast(ids.row_lengths(), tf.float32)

    def compute_output_spec(self, ids):
        return keras.KerasTensor([None])


def needs_ragged():
    _, _, inputs, request = ragged()
    tags = int_input(None, ragged=True, name="tags")
    return keras.Model(tags, RowLengths()(tags)), None, inputs, request


def assert_served_elsewhere(folder, cases, kernels):
    requests, expected = {}, {}
    for case in cases:
        name, (model, signature, inputs, request) = case.__name__, case()
        requests[name], expected[name] = request, to_numpy(model(*inputs))
        tso.export(model, folder / name, signature, kernels=kernels)
        served = tf.saved_model.load(folder / name)
        assert_close(served.serve(*inputs), expected[name])
        has_ours = b"Tso>" in (folder / name / "saved_model.pb").read_bytes()
        assert has_ours == (kernels and case is not needs_ragged)
    (folder / "requests").write_bytes(pickle.dumps(requests))
    path = {} if kernels else {"PYTHONPATH": ""}
    answers = json.loads(run_python("-P", "-c", SERVER, folder, kernels, **path).stdout)
    for name, wanted in expected.items():
        assert_close(tf.constant(answers[name]), wanted)


def test_a_ragged_input_is_served_without_the_package(tmp_path):
    assert_served_elsewhere(tmp_path, [ragged, needs_ragged], kernels=False)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", [True, False])
def test_every_form_of_input_is_served_in_a_fresh_process(tmp_path, kernels):
    cases = ragged, sparse, strings_in_a_dict, functional_graph, subclassed_graph
    assert_served_elsewhere(tmp_path, cases, kernels)


def test_a_reloaded_model_takes_a_graph_as_its_edges_and_names_a_bad_one(tmp_path):
    model, _, inputs, request = functional_graph()
    tso.export(reloaded(model, tmp_path), tmp_path / "served")
    served, expected = tf.saved_model.load(tmp_path / "served"), to_numpy(model(*inputs))
    signature, request = (
        served.signatures["serving_default"],
        tf.nest.map_structure(tf.constant, request),
    )
    assert_close(served.serve(list(*inputs)), expected)  # Keras loads a tuple of inputs as a list.
    assert_close(signature(**request)["output_0"], expected)
    with invalid("`dst_index[2]` = 3 is not in [0, 3)"):
        signature(**request | {"g_dst": tf.constant([1, 0, 3, 0], tf.int64)})


@pytest.mark.parametrize("kernels", [True, False])
def test_a_request_whose_parts_do_not_fit_gets_no_scores(tmp_path, kernels):
    inputs = {name: int_input(None, ragged=True, name=name) for name in ("tags", "left", "right")}
    inputs["seen"] = int_input(2, sparse=True, name="seen")
    bag, fields = layers.EmbeddingBag(9, 2), {name: inputs[name] for name in ("left", "right")}
    outputs = [bag(inputs["tags"]), bag(inputs["seen"]), layers.HashedFields(99, 2)(fields)]
    tso.export(keras.Model(inputs, outputs), tmp_path, kernels=kernels)
    served = tf.saved_model.load(tmp_path)
    request = {f"{name}_values": [1, 2] for name in inputs}
    request |= {f"{name}_row_splits": [0, 1, 2] for name in ("tags", *fields)}
    request |= {"seen_indices": [[0, 0], [1, 0]], "seen_dense_shape": [2, 2]}

    def send(**change):
        parts = {name: tf.constant(part, tf.int64) for name, part in (request | change).items()}
        return served.signatures["serving_default"](**parts)

    assert_close(send()["output_0"], to_numpy(bag(tf.constant([[1], [2]]))))
    for change, message in [
        ({"tags_row_splits": [0, 1, 1]}, "`ids.row_splits` must run from 0 to"),
        ({"left_row_splits": [0, 1, 1]}, "left.*row_splits` must run from 0 to"),
        ({"left_row_splits": [0, 1, 3]}, "left.*row_splits` must run from 0 to"),
        ({"right_row_splits": [1, 1, 2]}, "right.*row_splits` must run from 0 to"),
        ({"left_row_splits": [0, 3, 2]}, "offsets"),
        ({"seen_values": [1, 2, 3]}, "values` must have shape|values .3. do not match"),
        ({"seen_values": [1]}, "values` must have shape|values .1. do not match"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            send(**change)


def test_export_portable_still_takes_a_graph_as_its_arrays(tmp_path):
    tso.export_portable(functional_graph()[0], tmp_path)
    signature = tf.saved_model.load(tmp_path).signatures["serving_default"]
    names = {"x", *(f"g_{field}" for field in tso.Graph._fields)}
    assert set(signature.structured_input_signature[1]) == names


def test_a_vocabulary_in_a_list_is_saved(tmp_path):
    class Words(keras.Layer):
        def __init__(self):
            super().__init__()
            rows = tf.lookup.KeyValueTensorInitializer(["a"], [7.0])
            self.tables = [{"first": tf.lookup.StaticHashTable(rows, 0.0)}]

        def call(self, words):
            return self.tables[0]["first"].lookup(words)

    (layer := Words())(words := tf.constant(["a", "b"]))
    tso.export(layer, tmp_path, [tf.TensorSpec([None], tf.string)])
    served = tf.saved_model.load(tmp_path)
    assert_close(served.serve(words), [7, 0])


def test_bad_arguments_are_named_and_nothing_is_written(tmp_path):
    graph, src = tso.Graph.keras_input("g"), int_input(name="g_dst")
    (layer := keras.layers.Identity()).build(None)
    with raises(ValueError, "several tensors named ['g_dst']"):
        tso.export(layer, tmp_path, [[graph, src]])
    with raises(TypeError, "`input_signature` must be a list"):
        tso.export(layer, tmp_path, graph)
    with raises(TypeError, "`kernels` must be True or False, but is 'no'"):
        tso.export(layer, tmp_path, [src], kernels="no")
    with raises(ValueError, "has not been built"):
        tso.export(layers.EmbeddingBag(3, 2), tmp_path, [src])
    assert not list(tmp_path.iterdir())
