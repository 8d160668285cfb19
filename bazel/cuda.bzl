"""The CUDA toolkit that configure.sh found, if it found one, as a repository."""

_BUILD = """
cc_library(
    name = "runtime",
    srcs = glob(["*.a"], allow_empty = True),
    linkopts = ["-ldl", "-lpthread", "-lrt"],
    visibility = ["//visibility:public"],
)
"""

def _installed_cuda_impl(ctx):
    version = ctx.getenv("TSO_CUDA_VERSION", "")
    command = ""
    if version:
        architectures = ctx.getenv("TSO_CUDA_ARCHS").split(",")
        targets = ["-gencode=arch=compute_{0},code=sm_{0}".format(a) for a in architectures]

        # PTX lets a driver compile the kernels for GPUs newer than any of these.
        targets.append("-gencode=arch=compute_{0},code=compute_{0}".format(architectures[-1]))
        command = " ".join(["'{}' -ccbin '{}'".format(ctx.getenv("TSO_NVCC"), ctx.getenv("CC"))] + targets)
        ctx.symlink(ctx.getenv("TSO_CUDA_RUNTIME"), "libcudart_static.a")
    ctx.file("BUILD", _BUILD)
    ctx.file("toolkit.bzl", "CUDA_VERSION = {}\nNVCC = {}\n".format(repr(version), repr(command)))

installed_cuda = repository_rule(implementation = _installed_cuda_impl)
