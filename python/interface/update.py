"""Adds what is new in the interface to the promise."""

import json
import sys
from pathlib import Path

from python.interface import promise

ROOT = Path(__file__).parent.parent.parent
PROMISED = ROOT / "tests/package/promised_interface.json"


def main() -> None:
    current = promise.describe()
    if broken := list(promise.breaks(json.loads(PROMISED.read_text()), current)):
        sys.exit("\n".join(["These changes would break callers:", *broken]))
    lines = (f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in current.items())
    PROMISED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
