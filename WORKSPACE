workspace(name = "tf_sparse_ops")

load("//bazel:cuda.bzl", "installed_cuda")
load("//bazel:native_rules.bzl", "native_rule_repositories")
load("//bazel:tensorflow.bzl", "installed_tensorflow")

native_rule_repositories()

installed_cuda(name = "cuda")

installed_tensorflow(name = "tensorflow")

register_toolchains("@tensorflow//:python_toolchain")
