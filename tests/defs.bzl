"""How the tests are declared."""

SIMD_LEVELS = ["avx512", "avx2", "baseline"]

# `make test` runs one op test in this many in each portable form.
FORMS = {"eager": 20, "graph": 30, "xla": 40}

def needs(simd):
    """For `target_compatible_with`: Bazel reports a skip where the machine lacks the set."""
    return [] if simd == "baseline" else select({
        "//tests:has_" + simd: [],
        "//conditions:default": ["//tests:another_machine"],
    })

def pytest_test(name, files, marked = "", env = {}, args = [], **kwargs):
    """Runs test files in one process, as importing TensorFlow takes seconds.

    Args:
      name: The target's name.
      files: The test files.
      marked: Which of their tests to run, as for pytest's -m.
      env: Their environment variables.
      args: Flags for pytest.
      **kwargs: Passed to py_test.
    """
    native.py_test(
        name = name,
        srcs = files + ["run_pytest.py"],
        main = "run_pytest.py",
        args = args + ["-m", repr(marked)] + ["$(rootpath {})".format(file) for file in files],
        deps = [":support"],
        # Several test processes share a GPU.
        env = env | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
        timeout = "eternal",
        **kwargs
    )
