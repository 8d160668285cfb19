"""The code in the manual and in docstrings runs, and prints what it says."""

import doctest
import inspect
import os
import re
import shutil
import subprocess

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tf_sparse_ops as tso
from python.interface import public
from tests.support import HAS_NEWEST_KERAS, ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
PUBLIC = dict(public.exported())
PUBLIC |= {
    f"{name}.{key}": member
    for name, value in PUBLIC.items()
    for key, member in public.own_members(value)
    if key != "call"  # A layer's own docstring describes that.
}
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
every_public_name = pytest.mark.parametrize("name", PUBLIC)


def check_session(text, name, scope):
    test = doctest.DocTestParser().get_doctest(text, scope, name, None, 0)
    assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
    scope.update(test.globs)


def run_page(page):
    scope = {}
    for language, code in re.findall(r"```(python|pycon)\n(.*?)```", page.read_text(), re.DOTALL):
        if language == "python":
            exec(code, scope)
        else:
            check_session(code, page.name, scope)


def write_movielens(data):
    with np.load(data / "movielens_100k.npz") as file:
        columns = [file[name] for name in ("user", "item", "rating", "time")]
    np.savetxt("u.data", np.column_stack(columns), "%d", "\t")


def write_cora(data):
    with np.load(data / "cora.npz") as file:
        words, labels, edges = (file[name] for name in ("features", "labels", "edges"))
    ids = 35 + 7 * np.random.default_rng(0).permutation(len(labels))
    papers = pd.DataFrame(words.astype(int), ids).assign(topic=[f"topic_{n}" for n in labels])
    papers.to_csv("cora.content", sep="\t", header=False)
    np.savetxt("cora.cites", ids[edges], "%d", "\t")


# These write the public data sets in the form that a reader downloads.
DATA_OF_PAGES = {"recommender.md": write_movielens, "graph_network.md": write_cora}


@every_page
def test_the_code_on_a_page_runs(page, tmp_path, monkeypatch, request):
    """A block with a title is for another environment. What PyTorch wrote from those is kept."""
    monkeypatch.chdir(tmp_path)
    if "MultiOptimizer(" in page.read_text() and not HAS_NEWEST_KERAS:
        pytest.skip("an older Keras has no `MultiOptimizer`")
    if page.name in DATA_OF_PAGES:
        DATA_OF_PAGES[page.name](request.getfixturevalue("shared") / "data")
    if page.name == "from_pytorch.md":
        shutil.copytree(ROOT / "tests/package/from_pytorch", tmp_path, dirs_exist_ok=True)
    run_page(page)


@pytest.mark.slow
def test_models_move_from_pytorch_with_both_halves_of_the_tutorial(tmp_path, monkeypatch):
    if not (python := os.environ.get("TSO_PEER_PYTHON")):
        pytest.skip("TSO_PEER_PYTHON does not name a Python that has TorchRec and PyG")
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs/tutorials/from_pytorch.md"
    for code in re.findall(r'```python title="In PyTorch"\n(.*?)```', page.read_text(), re.DOTALL):
        subprocess.run([python, "-c", code], check=True)
    run_page(page)


def linked_from(page):
    targets = re.findall(r"\]\(([\w./]+\.(?:md|svg))", page.read_text())
    return {page.parent / target for target in targets}


@every_page
def test_the_links_of_a_page_lead_somewhere(page):
    assert [target for target in linked_from(page) if not target.exists()] == []


def test_the_readme_lists_every_page_and_the_reference_every_module():
    listed = linked_from(ROOT / "README.md") | linked_from(ROOT / "docs/api.md")
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()
    reference = "".join(page.read_text() for page in ROOT.glob("docs/api/*.md"))
    modules = {name.rpartition(".")[0] for name, _ in public.exported(prefix=tso.__name__)}
    assert set(re.findall(r"^::: (\S+)", reference, re.MULTILINE)) == modules


@every_public_name
def test_a_docstring_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert ">>>" in PUBLIC[name].__doc__
    check_session(PUBLIC[name].__doc__, name, {"keras": keras, "np": np, "tf": tf, "tso": tso})


@every_public_name
def test_a_docstring_describes_each_argument_and_the_result(name):
    def described(titles):
        section = re.search(rf"^(?:{titles}):\n((?: .*\n?)*)", text, re.MULTILINE)
        return re.findall(r"^    \**(\w+):", section[1], re.MULTILINE) if section else []

    item = PUBLIC[name]
    text, is_layer = inspect.getdoc(item), hasattr(item, "call")
    assert described("Args|Attributes") == [each.name for each in public.parameters(item)]
    if is_layer:
        assert described("Call arguments") == [each.name for each in public.parameters(item.call)]
    if is_layer or not inspect.isclass(item):
        result = inspect.signature(item.call if is_layer else item).return_annotation
        assert ("\nReturns:\n" in text) == (result not in (None, "None"))


@every_public_name
def test_no_public_signature_says_any(name):
    item = PUBLIC[name]
    assert (
        "Any" not in f"{inspect.signature(item)} {inspect.signature(getattr(item, 'call', item))}"
    )
