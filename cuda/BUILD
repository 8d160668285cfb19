load("@cuda//:toolkit.bzl", "CUDA_VERSION")
load("//bazel:nvcc.bzl", "nvcc_objects")

package(default_visibility = ["//:__subpackages__"])

KERNELS = glob(["*.cu"])

HEADERS = glob([
    "*.cuh",
    "*.h",
])

# Without a toolkit this is empty, and TSO_CUDA_VERSION is not defined.
cc_library(
    name = "cuda",
    srcs = nvcc_objects(
        headers = HEADERS + [
            "//cc/core:headers",
            "//cc/engine:headers",
        ],
        options = "nvcc.options",
        sources = KERNELS if CUDA_VERSION else [],
    ),
    hdrs = ["backend.h"],
    defines = ["TSO_CUDA_VERSION=\\\"{}\\\"".format(CUDA_VERSION)] if CUDA_VERSION else [],
    linkstatic = True,
    deps = [
        "//cc/core",
        "@cuda//:runtime",
    ],
)

# For the tests that run the kernels on the host.
cc_library(
    name = "sources",
    testonly = True,
    textual_hdrs = KERNELS + HEADERS,
    deps = ["//cc/engine"],
)
