py_library(
    name = "examples",
    srcs = glob(["examples/*.py"]),
    visibility = ["//tests:__pkg__"],
    deps = ["//tf_sparse_ops"],
)
