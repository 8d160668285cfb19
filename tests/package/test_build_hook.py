"""The wheel's metadata. Scripts that do nothing stand in for the compiler."""

import email
import shutil
import zipfile
from pathlib import Path

import tensorflow as tf
from hatchling.builders.wheel import WheelBuilder

from python import build_hook


def test_a_wheel_from_a_source_distribution_pins_the_tensorflow_that_built_it(tmp_path):
    files = dict.fromkeys(["configure.sh", "bazel/tool.sh"], "#!/bin/sh")
    files |= dict.fromkeys([f"bazel-bin/{file}" for file in build_hook.BUILT_FILES], "")
    files |= {
        "README.md": "",
        "tf_sparse_ops/__init__.py": "",
        "python/build_hook.py": Path(build_hook.__file__).read_text(),
        "PKG-INFO": "Name: tf_sparse_ops\nVersion: 1\nRequires-Dist: tensorflow==1.0.*\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    shutil.copy(Path(__file__).parents[2] / "pyproject.toml", tmp_path)

    (wheel,) = WheelBuilder(str(tmp_path)).build(versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        metadata = email.message_from_bytes(archive.read("tf_sparse_ops-1.dist-info/METADATA"))
    (pin,) = [line for line in metadata.get_all("Requires-Dist") if "tensorflow" in line]
    assert pin.endswith(f"=={tf.__version__.rsplit('.', 1)[0]}.*")
