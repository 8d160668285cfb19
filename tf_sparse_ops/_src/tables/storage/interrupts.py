"""Keeps Ctrl-C from leaving a change to several variables half made."""

from collections.abc import Callable


def finish(change: Callable[[], None]) -> None:
    """Passes an interrupt on only when the change is whole. It must be safe to start it again."""
    try:
        change()
    except (KeyboardInterrupt, SystemExit):
        finish(change)
        raise
