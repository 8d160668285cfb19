"""Compiles CUDA sources with the toolkit that configure.sh found."""

load("@cuda//:toolkit.bzl", "CUDA_VERSION", "NVCC")

# Told which headers a source did not include, Bazel leaves it alone when they change.
_COMMAND = """
# CUDA {version}, which makes a cached object from another release of no use.
{nvcc} --options-file {options} -I. -MMD -MF {object}.d -c {source} -o {object} &&
for header in "$@"; do grep -qwF "$header" {object}.d || echo "$header"; done > {unused}
"""

def _nvcc_objects_impl(ctx):
    objects = []
    for source in ctx.files.srcs:
        object = ctx.actions.declare_file(source.basename + ".pic.o")
        unused = ctx.actions.declare_file(source.basename + ".unused")
        command = _COMMAND.format(
            version = CUDA_VERSION,
            nvcc = NVCC,
            options = ctx.file.options.path,
            source = source.path,
            object = object.path,
            unused = unused.path,
        )
        ctx.actions.run(
            executable = "/bin/sh",
            arguments = ["-c", command, "nvcc"] + [header.path for header in ctx.files.hdrs],
            inputs = [source, ctx.file.options] + ctx.files.hdrs,
            outputs = [object, unused],
            unused_inputs_list = unused,
            use_default_shell_env = True,
            mnemonic = "Nvcc",
            progress_message = "Compiling " + source.path,
        )
        objects.append(object)
    return [DefaultInfo(files = depset(objects))]

nvcc_objects = rule(
    doc = "An object file for each source, for a cc_library's srcs.",
    implementation = _nvcc_objects_impl,
    attrs = {
        "hdrs": attr.label_list(allow_files = True, doc = "All that the sources may include."),
        "options": attr.label(allow_single_file = True, doc = "A file of nvcc's options."),
        "srcs": attr.label_list(allow_files = [".cu"]),
    },
)
