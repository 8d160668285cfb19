py_library(
    name = "python",
    srcs = glob(["**/*.py"]),
    visibility = ["//tests:__pkg__"],
    deps = ["//tf_sparse_ops"],
)
