workspace(name = "tf_sparse_ops")

load("//bazel:native_rules.bzl", "native_rule_repositories")
load("//bazel:tensorflow.bzl", "installed_tensorflow")

native_rule_repositories()

installed_tensorflow(name = "tensorflow")

register_toolchains("@tensorflow//:python_toolchain")
