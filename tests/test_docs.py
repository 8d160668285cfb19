"""The code in the manual and in docstrings runs, and prints what it says."""

import doctest
import re

import keras
import numpy as np
import pytest
import tensorflow as tf
from support import ROOT

import tf_sparse_ops as tso

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
PUBLIC = [
    getattr(module, name) for module in (tso, tso.layers, tso.optimizers) for name in module.__all__
]


def check_session(text, name, scope):
    test = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
    scope.update(test.globs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, scope = page.read_text(), {}
    for target in re.findall(r"\]\(([\w./]+\.md)", text):
        assert (page.parent / target).exists()
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"```(python|pycon)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code, scope)
        else:
            check_session(code, page.name, scope)


@pytest.mark.parametrize(
    "item",
    [item for item in PUBLIC if ">>>" in (item.__doc__ or "")],
    ids=lambda item: item.__name__,
)
def test_a_docstring_runs(item):
    check_session(item.__doc__, item.__name__, {"keras": keras, "np": np, "tf": tf, "tso": tso})
