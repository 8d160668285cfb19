"""Stand-ins for the three repositories that Bazel would otherwise download."""

def _stand_in_impl(ctx):
    ctx.file(ctx.attr.package + "/BUILD" if ctx.attr.package else "BUILD")
    ctx.file(ctx.attr.file, "\n".join([
        "def {}(**kwargs):\n    {}\n".format(name, body.format(name))
        for name, body in ctx.attr.macros.items()
    ]))

_stand_in = repository_rule(
    implementation = _stand_in_impl,
    attrs = {"file": attr.string(), "macros": attr.string_dict(), "package": attr.string()},
)

def _forwarded(*names):
    return {name: "native.{}(**kwargs)" for name in names}

# buildifier: disable=unnamed-macro
def native_rule_repositories():
    """Points Bazel's own tools at the rules that are built into it."""
    _stand_in(
        name = "rules_cc",
        package = "cc",
        file = "cc/defs.bzl",
        macros = _forwarded("cc_library", "cc_toolchain", "cc_toolchain_suite"),
    )
    _stand_in(
        name = "rules_python",
        package = "python",
        file = "python/defs.bzl",
        macros = _forwarded("py_binary", "py_test"),
    )
    _stand_in(name = "bazel_skylib", file = "bzl_library.bzl", macros = {"bzl_library": "pass"})
