"""Prints the installed TensorFlow's paths and flags as NAME=value lines, for configure.sh."""

import importlib.util
import sys
from pathlib import Path

INSTALL = f"Run `make build`, or `{sys.executable} -m pip install 'tensorflow==2.22.*'`."


def main() -> None:
    if importlib.util.find_spec("tensorflow") is None:
        sys.exit(f"configure.sh: {sys.executable} has no TensorFlow. {INSTALL}")
    import tensorflow as tf

    include = Path(tf.sysconfig.get_include())
    # It is "com_google_highway" in 2.21.
    highway = next(include.glob("external/*highway/hwy/highway.h"), None)
    if highway is None:
        sys.exit(f"configure.sh: TensorFlow {tf.__version__} lacks Highway's headers. {INSTALL}")

    (library,) = (flag[3:] for flag in tf.sysconfig.get_link_flags() if flag.startswith("-l:"))
    defines = (flag[2:] for flag in tf.sysconfig.get_compile_flags() if flag.startswith("-D"))
    print(f"TSO_PYTHON={sys.executable}")
    print(f"TSO_TF_VERSION={tf.__version__}")
    print(f"TSO_TF_INCLUDE={include}")
    print(f"TSO_TF_HIGHWAY={highway.parent}")
    print(f"TSO_TF_LIBRARY={Path(tf.sysconfig.get_lib()) / library}")
    print(f"TSO_TF_DEFINES={','.join(defines)}")


if __name__ == "__main__":
    main()
