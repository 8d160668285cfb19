"""The rules of docs/architecture.md on what may import, and use, what."""

import ast
import graphlib
import importlib
import re

import keras
import pytest
import tensorflow as tf

from tests.support import ROOT
from tf_sparse_ops._src.compat import layers as compat_layers

SOURCE = ROOT / "tf_sparse_ops/_src"
TREES = {
    path.relative_to(SOURCE).with_suffix("").parts: ast.parse(path.read_text())
    for path in SOURCE.rglob("*.py")
}
FAMILIES = {path.parent.name for path in SOURCE.glob("*/__init__.py")} - {
    "compat",
    "distribute",
    "export",
    "stock",
    "warm_start",
}
# A module may import from its own level and below. Level 0 is what all families share.
LEVELS = {"specs": 1, "formulas": 1, "native": 2, "portable": 2, "optimizers": 4}
LEVELS |= {"storage": 4, "layers": 5}
ABOVE_ALL = {"checkpoint", "distribute", "export", "warm_start"}


def level(module):
    if module[0] in ABOVE_ALL:
        return 6
    return LEVELS.get(module[1], 3) if module[0] in FAMILIES else 0


def imported_by(module):
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("tf_sparse_ops"):
            _, private, *path = node.module.split(".")
            assert private == "_src"
            for alias in node.names:
                yield (*path, alias.name) if (*path, alias.name) in TREES else tuple(path)


IMPORTS = {module: set(imported_by(module)) for module in TREES}


def test_no_imports_form_a_circle_nor_do_the_families():
    assert len(list(graphlib.TopologicalSorter(IMPORTS).static_order())) == len(TREES)
    families = {family: set() for family in FAMILIES}
    for module in (module for module in TREES if module[0] in FAMILIES):
        families[module[0]] |= {other[0] for other in IMPORTS[module]} - {module[0]}
    assert set(graphlib.TopologicalSorter(families).static_order()) > FAMILIES
    assert not any("graph" in others for others in families.values())


def test_only_one_module_looks_at_the_interpreter():
    for module, tree in TREES.items():
        text = ast.unparse(tree)
        looks = re.search(r"\b(gc|traceback)\b\.|_getframe|currentframe|inspect\.stack", text)
        assert bool(looks) == (module == ("compat", "call_stack")), module


def test_only_the_target_asks_what_is_being_traced():
    asks = "enclosing_xla_context|is_being_saved|in_symbolic_scope|ContextVar"
    askers = {module for module, tree in TREES.items() if re.search(asks, ast.unparse(tree))}
    assert askers == {("target",), ("compat", "tracing")}


def test_imports_run_from_layers_to_functions_to_forms_which_do_not_meet():
    for module, others in IMPORTS.items():
        for other in others:
            assert level(other) <= level(module), (module, other)
            assert not level(other) == level(module) == 2 or other[1] == module[1], (module, other)
        assert level(module) not in (1, 2) or "choose(" not in ast.unparse(TREES[module]), module
        assert module[1:2] != ("portable",) or ("library",) not in others, module


def test_the_public_tree_holds_exports_only():
    files = set((ROOT / "tf_sparse_ops").rglob("*.py")) - set(SOURCE.rglob("*.py"))
    files -= set((ROOT / "tf_sparse_ops/check").glob("*.py"))  # A program, and not an API.
    assert {path.name for path in files} == {"__init__.py"}
    for path in files:
        kinds = {type(node) for node in ast.parse(path.read_text()).body}
        assert kinds <= {ast.Expr, ast.ImportFrom, ast.Assign}


def private_names(tree):
    for node in ast.walk(tree):
        name = getattr(node, "attr", None) or getattr(node, "name", None) or ""
        if name.startswith("_") and not name.endswith("__"):
            yield name


def test_private_names_of_tensorflow_and_keras_stay_in_one_folder_which_checks_them(strategy):
    optimizers = [keras.optimizers.Ftrl(), keras.optimizers.Adam(amsgrad=True, use_ema=True)]
    for optimizer in optimizers:
        optimizer.build([variable := keras.Variable(1.0)])
    with strategy.scope():
        mirrored = tf.Variable(1.0)
    owners = [keras.Sequential(), variable, variable.value, mirrored, *optimizers]
    theirs = {name for owner in owners for name in dir(owner)}
    used = {
        (module[0], name)
        for module, tree in TREES.items()
        for name in set(private_names(tree)) & theirs
        if module[0] != "compat" or f"'{name}'" not in ast.unparse(tree)
    }
    assert used <= {("compat", "_is_quantized")}


def test_a_private_name_that_has_gone_names_the_supported_versions(monkeypatch):
    monkeypatch.delattr(keras.Layer, "_flatten_layers")
    spec = importlib.util.find_spec(compat_layers.__name__)
    with pytest.raises(ImportError, match=r"keras\.Layer\._flatten_layers.*TensorFlow 2\.21 and"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))
