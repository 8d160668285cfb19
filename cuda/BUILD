load("@cuda//:toolkit.bzl", "CUDA_VERSION")
load("//bazel:nvcc.bzl", "nvcc_objects")

package(default_visibility = ["//:__subpackages__"])

KERNELS = glob(["*.cu"])

HEADERS = glob([
    "*.cuh",
    "*.h",
])

nvcc_objects(
    name = "objects",
    srcs = KERNELS if CUDA_VERSION else [],
    hdrs = HEADERS + [
        "//cc/core:headers",
        "//cc/engine:headers",
    ],
    options = "nvcc.options",
)

# Without a toolkit this is empty, and TSO_CUDA_VERSION is not defined.
cc_library(
    name = "cuda",
    srcs = [":objects"] if CUDA_VERSION else [],
    hdrs = ["backend.h"],
    defines = ["TSO_CUDA_VERSION=\\\"{}\\\"".format(CUDA_VERSION)] if CUDA_VERSION else [],
    linkstatic = True,
    deps = [
        "//cc/core",
        "@cuda//:runtime",
    ],
    alwayslink = True,
)

# For the tests that run the kernels on the host.
cc_library(
    name = "sources",
    testonly = True,
    textual_hdrs = KERNELS + HEADERS,
    deps = ["//cc/engine"],
)

# Each includes a kernel's source, under a name that g++ will compile.
[genrule(
    name = kernel.replace(".cu", "_as_cc"),
    outs = [kernel + ".cc"],
    cmd = "echo '#include \"cuda/{}\"' > $@".format(kernel),
) for kernel in KERNELS]

filegroup(
    name = "sources_as_cc",
    srcs = [kernel + ".cc" for kernel in KERNELS],
)
