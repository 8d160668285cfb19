"""`python -m tf_sparse_ops.check`."""

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_callbacks

import tf_sparse_ops as tso
from tests.support.processes import run_python
from tf_sparse_ops._src.target import choose
from tf_sparse_ops.check import _report


def natively(result):
    """A case whose portable form gives ones."""
    return lambda: choose(result, lambda: tf.ones([2]))()


def raising(text):
    def case():
        raise tf.errors.InternalError(None, None, text)

    return case


@pytest.mark.parametrize(
    ("case", "problem", "advice"),
    [
        (natively(lambda: tf.constant([1, 1.001])), "off by 0.001", "TSO_SIMD=baseline"),
        (natively(lambda: tf.constant([1, float("nan")])), "off by nan", "TSO_PORTABLE=1"),
        (natively(lambda: tf.ones([1])), "has shape (1,), and not (2,)", "report this"),
        (lambda: choose([1, 2], [1, 3]), "1 wrong values", "report this"),
        (natively(raising("CUDA: no kernel image")), "no kernel image", "report this"),
        (raising("broken"), "the reference raised InternalError", "fresh environment"),
    ],
)
def test_a_failure_is_named_with_what_to_do_and_the_rest_still_runs(capsys, case, problem, advice):
    assert _report.main([], {"bad": case, "good": natively(lambda: tf.ones([2]))})
    table, _, rest = capsys.readouterr().out.partition("bad on CPU:0: ")
    assert table.split("\ngood")[1].split()[0] == "ok"
    assert problem in rest.partition("What to do")[0]
    assert advice in rest.partition("What to do")[2]


def test_a_gpu_that_would_go_unused_gets_a_note(monkeypatch):
    cpu, gpu = (tf.config.LogicalDevice(f"/device:{kind}:0", kind) for kind in ("CPU", "GPU"))
    monkeypatch.setattr(_report.shutil, "which", lambda name: name)
    monkeypatch.setattr(tso, "build_info", lambda: {"cuda": None})
    (without_kernels,), (unseen,) = _report._notes([cpu, gpu]), _report._notes([cpu])
    assert "TSO_CUDA=1" in without_kernels
    assert "tensorflow[and-cuda]" in unseen
    monkeypatch.setattr(tso, "build_info", lambda: {"cuda": "12.9"})
    assert not list(_report._notes([cpu, gpu]))


@pytest.mark.slow
def test_its_cases_run_every_op():
    ran = set()

    def note(op_type, *args, **kwargs):
        ran.add(op_type)

    op_callbacks.add_op_callback(note)
    try:
        for case in (_report.OPS | _report.FITS).values():
            case()
    finally:
        op_callbacks.remove_op_callback(note)
    registered = {each.op for each in kernels.get_all_registered_kernels().kernel}
    in_old_exports = {"Tso>SparseApplyRowwiseAdagrad", "Tso>SampleNeighbors"}
    for_clusters_and_deltas = {"Tso>PackMessages", "Tso>UnpackMessages", "Tso>IndexOfIds"}
    left_out = {op for op in registered - ran if op.startswith("Tso>")}
    assert left_out == in_old_exports | for_clusters_and_deltas


@pytest.mark.slow
def test_it_passes_here_and_describes_the_build():
    output = run_python("-m", "tf_sparse_ops.check").stdout
    assert f"tf_sparse_ops {tso.__version__}, built for TensorFlow {tf.__version__}" in output
    assert f"instruction set {tso.build_info()['simd']}" in output
    assert output.splitlines()[-1].startswith("Passed")
