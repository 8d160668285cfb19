#!/usr/bin/env bash
# Tells Bazel where the installed TensorFlow is. Asks nothing.
#
#   [PYTHON=interpreter] [CXX=compiler] ./configure.sh [OUTPUT]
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

settings=$(TF_CPP_MIN_LOG_LEVEL=2 TF_ENABLE_ONEDNN_OPTS=0 "$python" "$root/bazel/describe_tensorflow.py")
settings+=$'\n'"CC=$compiler"

sed 's/.*/common --repo_env="&"/' <<<"$settings" >"$output"
echo "Configured for TensorFlow $(sed -n 's/^TSO_TF_VERSION=//p' <<<"$settings") with $compiler."
