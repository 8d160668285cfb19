"""Bazel's entry point for the Python tests."""

import sys

import pytest

if __name__ == "__main__":
    sys.exit(pytest.main(["-p", "no:cacheprovider", "--durations=25", *sys.argv[1:]]))
