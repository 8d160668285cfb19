cc_library(
    name = "cpu",
    srcs = glob(["**/*.cc"]),
    hdrs = glob(["**/*.h"]),
    # Highway compiles a kernel once per instruction set, by having it include itself.
    textual_hdrs = glob(["kernels/*.cc"]),
    visibility = ["//:__subpackages__"],
    deps = [
        "//cc/core",
        "//cc/engine",
        "@tensorflow//:highway",
    ],
    alwayslink = True,
)
