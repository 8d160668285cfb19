load("@bazel_tools//tools/python:toolchain.bzl", "py_runtime_pair")

exports_files(["version.txt"])

# The core and the back ends stay free of TensorFlow: they cannot see this target.
cc_library(
    name = "framework",
    srcs = ["%{library}"],
    hdrs = glob(
        ["include/**"],
        exclude = ["include/external/**"],
    ),
    defines = "%{defines}".split(","),
    includes = ["include"],
    visibility = [
        "@//cc/kernels:__pkg__",
        "@//cc/ops:__pkg__",
    ],
)

cc_library(
    name = "highway",
    hdrs = glob(["highway/hwy/**/*.h"]),
    includes = ["highway"],
    visibility = ["@//cc/cpu:__pkg__"],
)

py_runtime(
    name = "python",
    interpreter_path = "%{python}",
    python_version = "PY3",
)

py_runtime_pair(
    name = "python_pair",
    py3_runtime = ":python",
)

toolchain(
    name = "python_toolchain",
    toolchain = ":python_pair",
    toolchain_type = "@bazel_tools//tools/python:toolchain_type",
)
