import hashlib
import os
import zlib
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from tests.support import HAS_NEWEST_KERAS, forms

DEVICES = (
    ["CPU", "GPU"]
    if tso.build_info()["cuda"] and tf.config.list_physical_devices("GPU")
    else ["CPU"]
)
# A second device for `MirroredStrategy`. TensorFlow fixes its devices at the first op.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
)
# On a GPU it would put errors near 1e-3 into the portable forms' matrix products.
tf.config.experimental.enable_tensor_float_32_execution(False)


def pytest_addoption(parser):
    parser.addoption(
        "--form", choices=forms.FORMS, default="native", help="see tests/support/forms.py"
    )
    parser.addoption("--share", type=int, default=1, help="runs one test in this many")


def pytest_configure(config):
    forms.use(config.getoption("form"))


def _hash(text):
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # By name, so that a new test does not change which of the others run.
    share, salt = config.getoption("share"), config.getoption("form") + os.getenv("TSO_SAMPLE", "")
    items[:] = [item for item in items if _hash(f"{salt} {item.name}") % share == 0]
    # This process's part of a target that Bazel runs in shards.
    if status := os.environ.get("TEST_SHARD_STATUS_FILE"):
        Path(status).touch()
        shard, shards = int(os.environ["TEST_SHARD_INDEX"]), int(os.environ["TEST_TOTAL_SHARDS"])
        items[:] = items[shard::shards]


def pytest_runtest_setup(item):
    forms.forget_traces()
    if (wanted := os.environ.get("TSO_SIMD", "").lower()) not in ("", tso.build_info()["simd"]):
        pytest.skip(f"this machine lacks {wanted}")
    if forms.current != "native" and (mark := item.get_closest_marker("native")):
        pytest.skip(*mark.args)
    if not HAS_NEWEST_KERAS and (mark := item.get_closest_marker("newest_keras")):
        pytest.skip(f"in an older Keras, {mark.args[0]}")


@pytest.fixture(autouse=True, params=DEVICES)
def device(request):
    """Every test runs on each device that TensorFlow sees."""
    with tf.device(request.param):
        yield request.param


@pytest.fixture(scope="session")
def strategy():
    """One for all tests, as two in a process would give their collective ops the same keys."""
    return tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])


@pytest.fixture
def rng(request):
    """A generator seeded by the test's name, so that any one test can be rerun alone."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(params=["mixed_float16", "mixed_bfloat16"])
def half(request):
    """Turns a mixed-precision policy on, and gives its compute type."""
    keras.config.set_dtype_policy(request.param)
    return request.param.removeprefix("mixed_")


@pytest.fixture
def shared():
    folder = os.environ.get("TSO_SHARED")
    if not folder:
        pytest.skip("TSO_SHARED does not name the folder of recorded cases and data")
    return Path(folder)
