"""Compiles CUDA sources with the toolkit that configure.sh found."""

load("@cuda//:toolkit.bzl", "NVCC")

# buildifier: disable=unnamed-macro
def nvcc_objects(sources, headers, options):
    """Declares an object file for each source.

    Args:
      sources: The .cu files.
      headers: All the project's headers that they may include.
      options: A file of nvcc's options.

    Returns:
      The object files, for a cc_library's srcs.
    """
    for source in sources:
        native.genrule(
            name = source.replace(".", "_"),
            srcs = [source, options] + headers,
            outs = [source + ".pic.o"],
            cmd = "{} --options-file $(location {}) -I. -c $(location {}) -o $@".format(NVCC, options, source),
            message = "Compiling " + source,
        )
    return [source + ".pic.o" for source in sources]
