#!/usr/bin/env bash
# Tells Bazel where the installed TensorFlow and CUDA are. Asks nothing.
#
#   ./configure.sh [OUTPUT]
#
# It reads PYTHON, CXX, NVCC, CUDA_HOME, CUDA_PATH, TSO_CUDA and TSO_CUDA_ARCHS:
# see docs/install.md.
set -euo pipefail

root=$(cd "$(dirname "$0")" && pwd)
output=${1:-$root/.configured.bazelrc}

missing() {
  echo "configure.sh: $1" >&2
  exit 1
}

default_python=python3
[[ -n ${VIRTUAL_ENV:-} || ! -x $root/.venv/bin/python ]] || default_python=$root/.venv/bin/python
python=$(command -v "${PYTHON:-$default_python}") ||
  missing "no Python at '${PYTHON:-python3}'. Install Python 3.11 or newer, or set PYTHON."
compiler=$(command -v "${CXX:-g++}") ||
  missing "no C++ compiler at '${CXX:-g++}'. Install one (apt install g++), or set CXX."

# A toolkit is often installed without being on PATH.
find_nvcc() {
  local candidates=(nvcc "${CUDA_HOME:+$CUDA_HOME/bin/nvcc}" "${CUDA_PATH:+$CUDA_PATH/bin/nvcc}"
    /usr/local/cuda/bin/nvcc /opt/cuda/bin/nvcc)
  [[ -z ${NVCC:-} ]] || candidates=("$NVCC")
  for candidate in "${candidates[@]}"; do command -v "$candidate" && return; done
}

describe_cuda() {
  local nvcc folder
  if [[ ${TSO_CUDA:-} == 0 ]] || ! nvcc=$(find_nvcc); then
    [[ ${TSO_CUDA:-} == 0 || -z ${NVCC:-} && ${TSO_CUDA:-} != 1 ]] ||
      missing "no nvcc at '${NVCC:-nvcc}'. Install the CUDA toolkit, or set NVCC, or TSO_CUDA=0."
    [[ ${TSO_CUDA:-} == 0 ]] || ! command -v nvidia-smi >/dev/null ||
      echo "configure.sh: this machine has NVIDIA's driver but no nvcc, so the package gets no" \
        "GPU kernels. To have them, install the CUDA toolkit, or set CUDA_HOME or NVCC." >&2
    echo "TSO_CUDA_VERSION="
    return
  fi
  local version architectures=${TSO_CUDA_ARCHS:-${TSO_USUAL_ARCHS:-75,80,90}} known
  version=$("$nvcc" --version | sed -n 's/.*release \([0-9.]*\),.*/\1/p')
  ((${version%%.*} >= 12)) || missing "$nvcc is CUDA $version. Install 12 or newer, or set TSO_CUDA=0."
  ((${version%%.*} == 12)) || echo "configure.sh: CUDA $version needs a newer driver than" \
    "TensorFlow's CUDA 12 does. If yours is older, set NVCC to an nvcc 12, or TSO_CUDA=0." >&2
  known=$("$nvcc" --list-gpu-code)
  if [[ -z ${TSO_CUDA_ARCHS:-} ]] && command -v nvidia-smi >/dev/null; then
    # The cards at hand get machine code too, so that no driver has to compile PTX.
    for architecture in $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader | tr -d .); do
      if grep -qxF -e "sm_$architecture" <<<"$known"; then architectures+=,$architecture; fi
    done
    architectures=$(tr , '\n' <<<"$architectures" | sort -nu | paste -sd ,)
  fi
  for architecture in ${architectures//,/ }; do
    grep -qx "sm_$architecture" <<<"$known" ||
      missing "CUDA $version cannot build for sm_$architecture. Change TSO_CUDA_ARCHS, or set NVCC."
  done
  printf '%s\n' "TSO_NVCC=$nvcc" "TSO_CUDA_VERSION=$version" "TSO_CUDA_ARCHS=${architectures// /,}"

  # nvcc may be a wrapper script, so ask it where its libraries are.
  for folder in $("$nvcc" -ccbin "$compiler" --dryrun -c -x cu /dev/null 2>&1 |
    sed -n 's/^#\$ LIBRARIES=//p' | sed 's/"//g; s/ -L/ /g'); do
    if [[ -f $folder/libcudart_static.a ]]; then
      echo "TSO_CUDA_RUNTIME=$folder/libcudart_static.a"
      return
    fi
  done
  missing "$nvcc has no libcudart_static.a. Install the whole toolkit, or set TSO_CUDA=0."
}

settings=$(TF_CPP_MIN_LOG_LEVEL=2 TF_ENABLE_ONEDNN_OPTS=0 "$python" "$root/bazel/describe_tensorflow.py")
settings+=$'\n'"CC=$compiler"$'\n'$(describe_cuda)

sed 's/.*/common --repo_env="&"/' <<<"$settings" >"$output"
echo "build --disk_cache='${XDG_CACHE_HOME:-$HOME/.cache}/tf_sparse_ops/objects'" >>"$output"
# Bazel skips the tests of an instruction set that this machine lacks.
if grep -qsw avx2 /proc/cpuinfo; then echo "build --define=avx2=present" >>"$output"; fi
if grep -qsw avx512bw /proc/cpuinfo; then echo "build --define=avx512=present" >>"$output"; fi
# Otherwise g++ prints pages of notes on how its version 10 changed a calling convention.
if [[ $("$compiler" -dumpmachine) == aarch64* ]]; then echo "build --copt=-Wno-psabi" >>"$output"; fi
setting() { sed -n "s/^$1=//p" <<<"$settings"; }
cuda=$(setting TSO_CUDA_VERSION)
echo "Configured for TensorFlow $(setting TSO_TF_VERSION), with $compiler and CUDA ${cuda:-off}."
