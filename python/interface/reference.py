"""Writes the API reference from the signatures and docstrings."""

import inspect
import re
import textwrap
from typing import Any

from python.interface import public

_HEAD = """\
# API reference

`tso` is `tf_sparse_ops`. The [rules for every op](conventions.md) apply throughout, and
`help()` adds an example. `make interface` writes this page from the docstrings.
"""


def _call(name: str, value: Any) -> str:
    arguments = inspect.Signature(public.parameters(value))
    return textwrap.fill(f"{name}{arguments}", 100, subsequent_indent="    ")


def _prose(value: Any) -> str:
    """The docstring without its examples, and with each section of names as a list."""
    paragraphs = []
    for paragraph in inspect.cleandoc(value.__doc__ or "").split("\n\n"):
        if re.match(r"\w+:\n", paragraph):
            title, *items = re.split(r"\n    (?! )", re.sub(r"\n {8,}", " ", paragraph))
            bullets = (re.sub(r"^([\w*]+): ", r"`\1`: ", item) for item in items)
            paragraph = "\n- ".join([f"{title}\n", *bullets])
        if not paragraph.startswith(">>>"):
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def page() -> str:
    sections = [_HEAD]
    for name, value in public.exported():
        members = list(public.own_members(value))
        calls = [_call(name, value), *(_call(f".{key}", member) for key, member in members)]
        sections.append(
            "\n".join([f"## `{name}`\n", "```text", *calls, "```\n", _prose(value), ""])
        )
    return "\n".join(sections)
