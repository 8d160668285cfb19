load("//bazel:one_unit.bzl", "one_unit_library")

one_unit_library(
    name = "ops",
    srcs = glob(["*.cc"]),
    hdrs = glob(["*.h"]),
    visibility = ["//tf_sparse_ops:__pkg__"],
    deps = [
        "//cc/core",
        "@tensorflow//:framework",
    ],
    alwayslink = True,
)
