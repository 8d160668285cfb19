"""Hatchling's hooks: compile the kernels into the wheel, and pin the TensorFlow they fit."""

import os
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

BUILT_FILES = ("tf_sparse_ops/_kernels.so", "tf_sparse_ops/_tensorflow_version.txt")


def requirements() -> list[str]:
    distribution = metadata.packages_distributions()["tensorflow"][0]  # Or tensorflow-cpu.
    major, minor, *_ = metadata.version(distribution).split(".")
    return ["absl-py", "keras>=3.12,<3.17", "numpy", f"{distribution}=={major}.{minor}.*"]


class PinTensorFlow(MetadataHookInterface):
    def update(self, project: dict[str, Any]) -> None:
        project["dependencies"] = requirements()


class CompileKernels(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # pip's build environment will be gone, so the checkout must not be configured for it.
        with TemporaryDirectory() as folder:
            settings = Path(folder, "configured.bazelrc")
            environment = os.environ | {"PYTHON": sys.executable}
            subprocess.run([root / "configure.sh", settings], env=environment, check=True)
            bazel = [
                f"{root}/bazel/tool.sh",
                "bazel",
                f"--bazelrc={settings}",
                "--max_idle_secs=15",
            ]
            subprocess.run([*bazel, "build", "//tf_sparse_ops:all"], cwd=root, check=True)

        for file in BUILT_FILES:
            built = root / "bazel-bin" / file
            if version == "editable":
                (root / file).write_bytes(built.read_bytes())
            else:
                build_data["force_include"][str(built)] = file
        # A source distribution brings the pin of the machine that packed it, and skips our own.
        self.metadata.core.dependencies[:] = requirements()
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data |= {"pure_python": False, "tag": f"py3-none-{platform}"}
