"""Compiles several sources as one."""

def one_unit_library(name, srcs, hdrs, **kwargs):
    """A cc_library that pays once for headers that all its sources include.

    Args:
      name: The library's name.
      srcs: Its sources. Their private names must differ.
      hdrs: Its headers.
      **kwargs: Passed to cc_library.
    """
    paths = " ".join([native.package_name() + "/" + source for source in srcs])
    native.genrule(
        name = name + "_unit",
        outs = [name + "_unit.cc"],
        cmd = "printf '#include \"%s\"\\n' {} > $@".format(paths),
    )
    native.cc_library(name = name, srcs = [name + "_unit.cc"] + hdrs, textual_hdrs = srcs, **kwargs)
