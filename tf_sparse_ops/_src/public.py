"""Keeps the private layout out of messages, pickles and saved configs."""

import inspect
import sys


def claim_classes(module_name: str) -> None:
    """Makes each class that a public module exports report that module as its own."""
    module = sys.modules[module_name]
    for name in module.__all__:
        if inspect.isclass(exported := getattr(module, name)):
            exported.__module__ = module_name
