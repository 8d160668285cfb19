"""Describes the public interface as plain data, and says how a new one would break a caller."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf.json_format import MessageToDict
from tensorflow.python.framework import op_def_registry

from python.interface import public
from tf_sparse_ops._src.library import raw_ops

Entry: TypeAlias = dict[str, Any]
"""`ordered` names keep their places, and those in `required` have no default. For each name,
`fixed` may not change and `choices` may only grow."""


def _entry(ordered: list[str], required: list[str], fixed: Entry, **choices: list[str]) -> Entry:
    return {"ordered": ordered, "required": required, "fixed": fixed, "choices": choices}


def describe_callable(value: Any) -> Entry:
    parameters = public.parameters(value)
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return _entry(
        [p.name for p in named if p.kind != p.KEYWORD_ONLY],
        [p.name for p in named if p.default is p.empty],
        {p.name: repr(p.default) for p in named if p.default is not p.empty},
        arguments=[p.name if p in named else p.kind.description for p in parameters],
    )


def describe_op(definition: Any) -> Entry:
    op = MessageToDict(definition)
    attrs = {attr.pop("name"): attr for attr in op.get("attr", [])}
    choices = {}
    for name, attr in attrs.items():
        if allowed := attr.pop("allowedValues", None):
            (choices[name],) = allowed["list"].values()
    # A saved graph does not see a list of tensors that is empty by default.
    empty = {name for name, attr in attrs.items() if attr.get("defaultValue") == {"i": "0"}}
    tensors = {
        side: [arg for arg in op.get(side, []) if arg.get("numberAttr") not in empty]
        for side in ("inputArg", "outputArg")
    }
    required = [name for name, attr in attrs.items() if "defaultValue" not in attr]
    return _entry([], required, tensors | attrs, **choices)


def describe() -> dict[str, Entry]:
    entries = {}
    for name, value in public.exported():
        entries[name] = describe_callable(value)
        for member_name, member in public.own_members(value):
            entries[f"{name}.{member_name}"] = describe_callable(member)
    for name in dir(raw_ops):
        if name.startswith("Tso"):
            op = f"Tso>{name.removeprefix('Tso').lstrip('_')}"
            entries[op] = describe_op(op_def_registry.get(op))
    programs = Path(__file__).parent.parent
    for path in sorted(programs.glob("*/*.py")):
        if flags := re.findall(r'flags\.DEFINE_\w+\(\s*"(\w+)"', path.read_text()):
            entries[str(path.relative_to(programs.parent))] = _entry([], [], {}, flags=flags)
    return entries


def breaks(released: dict[str, Entry], current: dict[str, Entry]) -> Iterator[str]:
    for name, old in released.items():
        if name not in current:
            yield f"{name} is gone"
            continue
        new = current[name]
        if new["ordered"][: len(old["ordered"])] != old["ordered"]:
            yield f"{name} no longer starts with the arguments {old['ordered']}"
        for key in set(new["required"]) - set(old["required"]):
            yield f"{name} now requires {key}"
        for key, value in old["fixed"].items():
            if new["fixed"].get(key) != value:
                yield f"{name} changed {key} from {value} to {new['fixed'].get(key)}"
        for key, allowed in old["choices"].items():
            if lost := set(allowed) - set(new["choices"].get(key, allowed)):
                yield f"{name} lost {sorted(lost)} from {key}"
