"""Importing the package, and SavedModels that hold its ops."""

import inspect
import re
import shutil

import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import ROOT
from tests.support.processes import run_python


def test_build_info_describes_this_build():
    info = tso.build_info()
    assert set(info) == {"simd", "cuda", "tensorflow"}
    assert info["simd"] in ("avx512", "avx2", "baseline")
    assert info["cuda"] is None or re.fullmatch(r"\d+\.\d+", info["cuda"])
    assert info["tensorflow"] == tf.__version__


@pytest.mark.slow
def test_tso_simd_forces_a_lower_instruction_set():
    program = "import tf_sparse_ops as tso; print(tso.build_info()['simd'])"
    assert run_python("-c", program, TSO_SIMD="Baseline").stdout == "baseline\n"
    refusal = run_python("-c", program, TSO_SIMD="sse9", check=False).stderr
    assert "ImportError: TSO_SIMD='sse9' is not one of avx512, avx2, baseline" in refusal


@pytest.mark.slow
def test_import_under_another_tensorflow_says_what_to_do(tmp_path):
    copy = shutil.copytree(
        ROOT / "tf_sparse_ops", tmp_path / "tf_sparse_ops", copy_function=shutil.copyfile
    )
    (copy / "_tensorflow_version.txt").write_text("2.3.1")
    refusal = run_python(
        "-P", "-c", "import tf_sparse_ops", check=False, PYTHONPATH=str(tmp_path)
    ).stderr
    assert f"built for TensorFlow 2.3, but {tf.__version__} is installed" in refusal
    assert "pip install 'tensorflow==2.3.*'" in refusal


class EveryOp(tf.Module):
    def __init__(self):
        self.state = [tf.Variable(tf.random.stateless_uniform([20, 2], [0, i])) for i in range(3)]

    @tf.function(
        input_signature=[tf.TensorSpec([None, None], tf.string), tf.TensorSpec([None], tf.int32)]
    )
    def __call__(self, words, ranks):
        x = tso.hashed_embedding_bag(self.state[0], words, dim=5, combiner="mean", padding_id="")
        x = tso.send_u_recv(x, ranks - 1, ranks[::-1] - 1, "max")
        x = tso.rank_attention(x, tso.make_rank_offset(ranks * 0, ranks, 2), self.state[1])
        return tf.cast(tso.stochastic_cast(x, tf.float16, [1, 2]), tf.float32)

    @tf.function(input_signature=[])
    def train(self):
        tso.sparse_apply_ftrl(*self.state, tf.ones([20, 2]), tf.range(20), 0.5)


@pytest.mark.slow
def test_a_saved_model_runs_and_trains_in_a_new_process(tmp_path):
    module, inputs = EveryOp(), ([["a", "b"], ["c", ""]], [2, 1])
    tf.saved_model.save(module, tmp_path)
    program = f"""
import tensorflow as tf, tf_sparse_ops
module = tf.saved_model.load({str(tmp_path)!r})
module.train()
print(module(*{inputs}).numpy().tolist())
"""
    module.train()
    assert run_python("-c", program).stdout.strip() == str(module(*inputs).numpy().tolist())


def test_a_loaded_saved_model_has_gradients(tmp_path):
    module, gradients = EveryOp(), []
    tf.saved_model.save(module, tmp_path)
    for model in (module, tf.saved_model.load(tmp_path)):
        with tf.GradientTape() as tape:
            out = model([["a", "b"], ["c", ""]], [2, 1])
        gradients.append(
            [tf.convert_to_tensor(g) for g in tape.gradient(out, list(model.state[:2]))]
        )
    assert np.any(gradients[0][0])
    np.testing.assert_array_equal(*gradients)


def test_autograph_leaves_the_package_as_it_is():
    """Converting it would cost seconds at a model's first step, and warn where that fails."""
    converted = []

    def ids():
        yield 1
        converted.extend(frame.filename for frame in inspect.stack()[1:])

    class Ids:
        def __array__(self, dtype=None, copy=None):
            return np.array([list(ids())])

    @tf.function
    def model():
        return tso.embedding_bag(tf.ones([3, 2]), Ids())

    model()
    ours = [name for name in converted if "/_src/" in name]
    generated = [name for name in converted if "__autograph_generated" in name]
    assert ours
    assert len(set(generated)) == 1  # The model alone.
