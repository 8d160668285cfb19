"""Where configure.sh finds nvcc. Scripts stand in for Python and the toolkit."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

NVCC = """case "$*" in
  --version) echo "Cuda compilation tools, release 12.4, V12.4.1";;
  --list-gpu-code) printf 'sm_%s\\n' 75 80 86 90 120;;
  *) echo '#$ LIBRARIES= "-L{folder}"';;
esac"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def configure(tmp_path):
    """Runs it with no nvcc on PATH, and a toolkit in `tmp_path / "cuda"`."""
    script(tmp_path / "bin/python3", "echo TSO_TF_VERSION=2.22.0")
    script(tmp_path / "bin/g++", "")
    for tool in "bash", "dirname", "grep", "paste", "sed", "sort", "tr":
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    script(tmp_path / "cuda/bin/nvcc", NVCC.format(folder=tmp_path / "cuda"))
    (tmp_path / "cuda/libcudart_static.a").touch()

    def run(**settings):
        usual = {"PATH": tmp_path / "bin", "HOME": tmp_path, "PYTHON": "python3"}
        done = subprocess.run(
            [ROOT / "configure.sh", tmp_path / "out"],
            env=usual | {"TSO_CUDA_ARCHS": "75"} | settings,
            capture_output=True,
            text=True,
            check=False,
        )
        return done.stderr if done.returncode else (tmp_path / "out").read_text()

    return run


@pytest.mark.parametrize("name", ["CUDA_HOME", "CUDA_PATH"])
def test_a_toolkit_that_is_not_on_the_path_is_found(configure, tmp_path, name):
    assert f'TSO_NVCC={tmp_path}/cuda/bin/nvcc"' in configure(**{name: tmp_path / "cuda"})
    assert 'TSO_CUDA_VERSION="' in configure(**{name: tmp_path / "cuda"}, TSO_CUDA="0")


def test_so_is_one_in_the_usual_folder(configure):
    if not Path("/usr/local/cuda/bin/nvcc").exists():
        pytest.skip("this machine has no toolkit there")
    assert "/usr/local/cuda/bin/nvcc" in configure()


def test_an_nvcc_that_was_named_is_never_replaced_by_another(configure, tmp_path):
    assert "no nvcc at 'absent'" in configure(NVCC="absent", CUDA_HOME=tmp_path / "cuda")


@pytest.mark.parametrize(
    ("cards", "expected"),
    [("12.0 8.6 8.6", "75,80,86,90,120"), ("6.1", "75,80,90"), ("Failed to start", "75,80,90")],
)
def test_the_cards_at_hand_are_built_for_if_nvcc_knows_them(configure, tmp_path, cards, expected):
    script(tmp_path / "bin/nvidia-smi", f"printf '%s\\n' {cards}")
    assert f'ARCHS={expected}"' in configure(CUDA_HOME=tmp_path / "cuda", TSO_CUDA_ARCHS="")
    assert 'ARCHS=75"' in configure(CUDA_HOME=tmp_path / "cuda")
