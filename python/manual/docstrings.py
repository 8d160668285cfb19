"""Lets mkdocstrings show what Google's style of docstrings, or a look at the source, misses."""

import copy
import re
from typing import Any

import griffe

_EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
_ANY_ARGUMENTS = griffe.Parameters(
    griffe.Parameter("args", kind=griffe.ParameterKind.var_positional),
    griffe.Parameter("kwargs", kind=griffe.ParameterKind.var_keyword),
)


class KerasStyle(griffe.Extension):
    """Examples stand among the prose, and a layer's docstring ends by describing its call."""

    def on_instance(self, *, obj: griffe.Object, **_: Any) -> None:
        if obj.docstring:
            obj.docstring.value = _EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)

    def on_class(self, *, cls: griffe.Class, **_: Any) -> None:
        if cls.name == "Graph":  # It takes its signature from this function as it is imported.
            given = griffe.Parameters(griffe.Parameter("self"), *cls.module["_group"].parameters)
            cls.set_member("__init__", griffe.Function("__init__", parameters=given))
        if cls.docstring and "\nCall arguments:" in cls.docstring.value:
            _describe_call(cls, cls.docstring)


def _describe_call(layer: griffe.Class, docstring: griffe.Docstring) -> None:
    """Moves that end of the docstring to a new `call`, since several layers may inherit one."""
    docstring.value, arguments = docstring.value.split("\n\nCall arguments:")
    call = griffe.Function("call", parameters=_ANY_ARGUMENTS)
    if "call" in layer.all_members:
        call.parameters, call.returns = layer["call"].parameters, layer["call"].returns
    call.docstring = copy.copy(docstring)  # With its parser.
    call.docstring.parent = call
    call.docstring.value = f"Calling the layer runs this.\n\nArgs:{arguments}"
    layer.set_member("call", call)
