#!/usr/bin/env bash
# Cross-compiles the library against TensorFlow's aarch64 wheel, and runs the back-end tests under
# QEMU. `make test-arm` calls it.
#
#   tests/arm/run.sh PYTHON [BAZEL_FLAGS...]
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1
shift

if [[ $(uname -m) == aarch64 ]]; then
  echo "This machine is an Arm, so the other tests have covered it."
  exit
fi
if ! compiler=$(command -v aarch64-linux-gnu-g++) || ! qemu=$(command -v qemu-aarch64); then
  echo "The tests for Arm need aarch64-linux-gnu-g++ and qemu-aarch64." \
    "On Debian or Ubuntu: apt install g++-aarch64-linux-gnu qemu-user" >&2
  exit 1
fi

version=$("$python" -c 'from importlib import metadata; print(metadata.version("tensorflow"))')
folder=$PWD/build/arm/$version
if [[ ! -d $folder ]]; then
  "$python" -m pip install --quiet --no-compile --no-deps --only-binary=:all: \
    --platform=manylinux_2_27_aarch64 --target="$folder" "tensorflow==$version"
fi
libraries=$(dirname "$(realpath "$("$compiler" -print-file-name=libc.so.6)")")
# Bazel points g++ at this machine's linker, but g++ prefers one of this name.
mkdir -p build/arm/linker
ln -sf "$(command -v aarch64-linux-gnu-ld.gold)" build/arm/linker/real-ld

# With -z defs, a symbol that the wheel lacks fails the link, and not the import on an Arm machine.
bazel/tool.sh bazel test "$@" --platform_suffix=arm --linkopt=-Wl,-z,defs \
  --copt=-Wno-psabi --linkopt=-B"$PWD/build/arm/linker" \
  --repo_env=CC="$compiler" --repo_env=TSO_CUDA_VERSION= \
  --repo_env=TSO_TF_INCLUDE="$folder/tensorflow/include" \
  --repo_env=TSO_TF_HIGHWAY="$(echo "$folder"/tensorflow/include/external/*highway/hwy)" \
  --repo_env=TSO_TF_LIBRARY="$folder/tensorflow/libtensorflow_framework.so.2" \
  --run_under="$qemu" --test_env=QEMU_LD_PREFIX="${libraries%/lib}" --test_timeout=1800 \
  //tf_sparse_ops:_kernels.so //tests/cc:core //tests/cc:cpu
