"""What can be known of the GPU kernels' side in TensorFlow without a GPU."""

import subprocess

import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

import tf_sparse_ops as tso
from tests.support import ROOT

pytestmark = pytest.mark.skipif(not tso.build_info()["cuda"], reason="this build has no CUDA")

# The inputs that OpKernels read on the host, besides the handles of variables.
READ_ON_HOST = {
    "out_size",
    "sizes",
    "num_src",
    "num_dst",
    "num_types",
    "pool_shape",
    "padding_id",
    "scale",
    "temperature",
    "k",
    "key",
    "counter",
    "lr",
    "settings",
    "decay",
    "epsilon",
    "l1",
    "l2",
    "lr_power",
    "l2_shrinkage",
}


def our_kernels(device_type):
    registered = kernels.get_all_registered_kernels().kernel
    return {k.op: k for k in registered if k.op.startswith("Tso>") and k.device_type == device_type}


def test_every_op_but_those_of_input_pipelines_and_id_maps_has_a_gpu_kernel_for_all_its_types():
    on_gpu = our_kernels("GPU")
    assert set(our_kernels("CPU")) - set(on_gpu) == {
        f"Tso>{op}"
        for op in (
            "Affine",  # A GPU has cuBLAS for these four.
            "AffineGrad",
            "KeyedAffine",
            "KeyedAffineGrad",
            "MakeRankOffset",
            "FindIds",
            "AdmitIds",
            "PlanIds",
            "TakeFreshRows",
            "FreeRows",
            "IndexOfIds",
            "PackMessages",  # Collectives between machines work in host memory.
            "UnpackMessages",
            "SampleNeighbors",
            "SampleRelations",
            "SampleNonEdges",
        )
    }
    assert len(on_gpu) >= 22
    assert not any(kernel.constraint for kernel in on_gpu.values())


def test_sizes_settings_and_handles_are_in_host_memory_and_nothing_else_is():
    for op, kernel in our_kernels("GPU").items():
        inputs = op_def_registry.get(op).input_arg
        expected = {
            arg.name
            for arg in inputs
            if (arg.name in READ_ON_HOST and not (arg.name == "key" and "Attention" in op))
            or arg.type == tf.resource.as_datatype_enum
        }
        # The outputs that size later tensors.
        outputs = {arg.name for arg in op_def_registry.get(op).output_arg}
        expected |= outputs & ({"counts", "fault"} if op == "Tso>SplitIds" else {"sizes"})
        assert set(kernel.host_memory_arg) == expected, op


def readelf(part):
    command = ["readelf", "--wide", part, ROOT / "tf_sparse_ops/_kernels.so"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()


def test_the_cuda_runtime_is_our_own_and_hidden():
    """Otherwise launches would bind to TensorFlow's copy, or the import would need a driver."""
    exported = {line.split()[-1] for line in readelf("--dyn-syms") if "cuda" in line}
    assert exported == {"tso_cuda", "tso_cuda_driver"}
    assert not [line for line in readelf("--dynamic") if "libcud" in line]


def test_no_lambda_is_for_both_host_and_device():
    """cc/core/platform.h says why. Only nvcc's code has the fault, so the emulation misses it."""
    symbols = readelf("--syms")
    assert any("__nv_dl_wrapper" in line for line in symbols)
    assert not [line for line in symbols if "__nv_hdl_" in line]
