"""How the tests are declared."""

SIMD_LEVELS = ["avx512", "avx2", "baseline"]

def pytest_test(name, files, deps = [], data = [], env = {}, args = [], **kwargs):
    """Runs test files in one process, as importing TensorFlow takes seconds.

    Args:
      name: The target's name.
      files: The test files.
      deps: Libraries that they need besides the package.
      data: Files that they read.
      env: Their environment variables.
      args: Flags for pytest.
      **kwargs: Passed to py_test.
    """
    native.py_test(
        name = name,
        srcs = files + ["//tests:run_pytest.py"],
        main = "//tests:run_pytest.py",
        args = args + ["$(rootpath {})".format(file) for file in files],
        data = data + ["//:pyproject.toml"],
        deps = deps + ["//tests:support"],
        # Several test processes share a GPU.
        env = env | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"},
        timeout = "eternal",
        **kwargs
    )
