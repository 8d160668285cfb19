"""The TensorFlow that configure.sh found, as a repository."""

def _setting(ctx, name):
    value = ctx.getenv(name)
    if not value:
        fail("The build is not configured: run ./configure.sh, or `make build`.")
    return value

def _installed_tensorflow_impl(ctx):
    ctx.symlink(_setting(ctx, "TSO_TF_INCLUDE"), "include")
    ctx.symlink(_setting(ctx, "TSO_TF_HIGHWAY"), "highway/hwy")
    library = ctx.path(_setting(ctx, "TSO_TF_LIBRARY"))
    ctx.symlink(library, library.basename)
    ctx.file("version.txt", _setting(ctx, "TSO_TF_VERSION"))
    ctx.template("BUILD", Label(":tensorflow.BUILD"), {
        "%{defines}": _setting(ctx, "TSO_TF_DEFINES"),
        "%{library}": library.basename,
        "%{python}": _setting(ctx, "TSO_PYTHON"),
    })

installed_tensorflow = repository_rule(implementation = _installed_tensorflow_impl)
