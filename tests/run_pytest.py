"""Bazel's entry point for the Python tests."""

import os
import sys

import pytest

import tf_sparse_ops as tso

if __name__ == "__main__":
    wanted, active = os.environ.get("TSO_SIMD"), tso.build_info()["simd"]
    if wanted and wanted != active:
        print(f"Skipped: this machine has {active}, but not {wanted}.")
        sys.exit()
    sys.exit(pytest.main(["-p", "no:cacheprovider", *sys.argv[1:]]))
