"""Finds everything that a user's program can call."""

import inspect
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import tf_sparse_ops as tso


def exported(module: ModuleType = tso, prefix: str = "tso") -> Iterator[tuple[str, Any]]:
    """The functions and classes, by the names that users write."""
    for name in module.__all__:
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            yield from exported(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}", value


def own_members(value: Any) -> Iterator[tuple[str, Any]]:
    """A class's public methods, less the hooks that only Keras calls."""
    if not inspect.isclass(value):
        return
    foreign = [base for base in value.__mro__ if not base.__module__.startswith(tso.__name__)]
    for name, member in inspect.getmembers(value):
        inherited = name != "call" and any(hasattr(base, name) for base in foreign)
        if inspect.isroutine(member) and not inherited and not name.startswith("_"):
            yield name, member


def parameters(value: Any) -> list[inspect.Parameter]:
    """Without `self` or annotations."""
    constructs = inspect.isclass(value) and value.__init__ is not object.__init__
    signature = inspect.signature(value.__init__ if constructs else value)
    return [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
