"""What the example programs share."""

import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from absl import app, logging


class DataError(Exception):
    """A fault in the user's file, which ends the program with a message and no traceback."""


def run(main: Callable[[Path], None], generate: Callable[[Path], Path]) -> None:
    """Calls `main` on the file named on the command line, or else on one from `generate`."""

    def with_data(argv: list[str]) -> None:
        if len(argv) > 2:
            raise app.UsageError("Give at most one data file.")
        logging.get_absl_handler().setFormatter(None)  # Progress needs no timestamps.
        with TemporaryDirectory() as folder:
            if len(argv) == 1:
                print("No data file given: using a small generated data set.")
            path = Path(argv[1]) if argv[1:] else generate(Path(folder))
            if not path.is_file():
                sys.exit(f"{path}: no such file")
            try:
                main(path)
            except DataError as error:
                sys.exit(f"{path}: {error}")

    app.run(with_data)
