package(default_visibility = ["//visibility:public"])

cc_binary(
    name = "_kernels.so",
    additional_linker_inputs = ["//bazel:exports.lds"],
    linkopts = ["-Wl,--version-script=$(location //bazel:exports.lds)"],
    linkshared = True,
    deps = [
        "//cc/kernels",
        "//cc/ops",
    ],
)

genrule(
    name = "tensorflow_version",
    srcs = ["@tensorflow//:version.txt"],
    outs = ["_tensorflow_version.txt"],
    cmd = "cp $< $@",
)

py_library(
    name = "tf_sparse_ops",
    srcs = glob(["**/*.py"]),
    data = [
        "_kernels.so",
        "_tensorflow_version.txt",
    ],
)
