cc_library(
    name = "kernels",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tf_sparse_ops:__pkg__"],
    deps = [
        "//cc/core",
        "//cc/cpu",
        "//cuda",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)
