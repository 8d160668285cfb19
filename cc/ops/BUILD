cc_library(
    name = "ops",
    srcs = glob([
        "*.cc",
        "*.h",
    ]),
    visibility = ["//tf_sparse_ops:__pkg__"],
    deps = ["@tensorflow//:framework"],
    alwayslink = True,
)
