"""What the example programs share."""

import atexit
import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp

from absl import app, logging


class DataError(Exception):
    """A fault in the user's file, which ends the program with a message and no traceback."""


def scratch() -> Path:
    """A new folder, which is removed when the program ends."""
    folder = Path(mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def run(main: Callable[[Path], None], generate: Callable[[Path], Path]) -> None:
    """Calls `main` on the file named on the command line, or else on one from `generate`."""

    def with_data(argv: list[str]) -> None:
        if len(argv) > 2:
            raise app.UsageError("Give at most one data file.")
        logging.get_absl_handler().setFormatter(None)  # Progress needs no timestamps.
        if len(argv) == 1:
            print("No data file given: using a small generated data set.")
        path = Path(argv[1]) if argv[1:] else generate(scratch())
        if not path.is_file() and "{worker}" not in str(path):
            sys.exit(f"{path}: no such file")
        try:
            main(path)
        except DataError as error:
            sys.exit(f"{path}: {error}")

    app.run(with_data)
