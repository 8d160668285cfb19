#!/usr/bin/env bash
# Runs a build tool, installing it into the user's cache first if the machine lacks it.
#
#   bazel/tool.sh bazel|buildifier ARGUMENTS...
set -euo pipefail

version=$(<"$(dirname "$0")/../.bazelversion")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tf_sparse_ops
tool=$1
shift

# download NAME REPOSITORY RELEASE: fetches one of the Bazel project's release binaries.
download() {
  local machine
  machine=$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')
  mkdir -p "$cache"
  curl --fail --silent --location --connect-timeout 10 --output "$cache/$1.part" \
    "https://github.com/bazelbuild/$2/releases/download/$3/$1-linux-$machine" &&
    chmod +x "$cache/$1.part" && mv "$cache/$1.part" "$cache/$1"
}

# install_from_conda_forge PREFIX PACKAGE
install_from_conda_forge() {
  local conda
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  if [[ -z $conda ]]; then
    echo "Cannot download $tool. Put it, or micromamba (which can install it), on PATH." >&2
    exit 1
  fi
  echo "Installing $2 from conda-forge into $1" >&2
  "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "$2" >&2
}

is_pinned_bazel() { [[ $("$1" --version 2>/dev/null) == "bazel $version"* ]]; }

run_bazel() {
  local prefix=$cache/bazel-$version
  if [[ ! -x $prefix/bin/bazel ]]; then
    for candidate in bazelisk bazel "$cache/bazelisk"; do
      if is_pinned_bazel "$candidate"; then exec "$candidate" "$@"; fi
    done
    if download bazelisk bazelisk v1.26.0 && is_pinned_bazel "$cache/bazelisk"; then
      exec "$cache/bazelisk" "$@"
    fi
    install_from_conda_forge "$prefix" "bazel=$version"
  fi
  JAVA_HOME=$prefix/lib/jvm exec "$prefix/bin/bazel" "$@"
}

run_buildifier() {
  local prefix=$cache/buildifier-8
  if [[ ! -x $prefix/bin/buildifier ]]; then
    if [[ -x $cache/buildifier ]] || download buildifier buildtools v8.2.1; then
      exec "$cache/buildifier" "$@"
    fi
    install_from_conda_forge "$prefix" "buildifier=8"
  fi
  exec "$prefix/bin/buildifier" "$@"
}

"run_$tool" "$@"
