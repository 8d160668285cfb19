"""Programs written against a release keep working."""

import json

import pytest
from google.protobuf import text_format
from tensorflow.core.framework.op_def_pb2 import OpDef

from python.interface import promise, update


def test_nothing_that_was_promised_has_changed():
    promised, current = json.loads(update.PROMISED.read_text()), promise.describe()
    assert list(promise.breaks(promised, current)) == []
    assert promised == current, "run `make interface`, so that what is new is guarded too"
    assert {"Tso>SendRecv", "tso.Graph.send_uv", "tso.layers.GCNConv.call"} < set(current)


@pytest.mark.parametrize(
    ("changed", "is_safe"),
    [
        (lambda x, mode="sum", size=None, *, seed=0, name=None: 0, True),
        (lambda x=0, mode="sum", seed=0: 0, True),
        (lambda y, mode="sum", *, seed=0: 0, False),
        (lambda x, size=None, mode="sum", *, seed=0: 0, False),
        (lambda x, *, mode="sum", seed=0: 0, False),
        (lambda x, mode="max", *, seed=0: 0, False),
        (lambda x, mode="sum": 0, False),
        (lambda x, mode="sum", *, size, seed=0: 0, False),
    ],
)
def test_the_guard_tells_safe_signatures_from_breaking_ones(changed, is_safe):
    old, new = (
        {"f": promise.describe_callable(f)} for f in (lambda x, mode="sum", *, seed=0: 0, changed)
    )
    assert any(promise.breaks(old, new)) != is_safe


OP = """
input_arg { name: "x" type_attr: "T" }
output_arg { name: "y" type: DT_INT32 }
attr { name: "T" type: "type" allowed_values { list { type: [DT_FLOAT, DT_HALF] } } }
attr { name: "flip" type: "bool" default_value { b: false } }
"""


@pytest.mark.parametrize(
    ("changed", "is_safe"),
    [
        (OP.replace("DT_HALF", "DT_DOUBLE, DT_HALF"), True),
        (OP + 'attr { name: "size" type: "int" default_value { i: 1 } }', True),
        (OP + 'attr { name: "size" type: "int" }', False),
        (OP + 'input_arg { name: "z" type: DT_INT32 }', False),
        (OP.replace("DT_HALF", "DT_DOUBLE"), False),
        (OP.replace("DT_INT32", "DT_INT64"), False),
        (OP.replace("false", "true"), False),
        (OP.replace("flip", "turn"), False),
    ],
)
def test_the_guard_tells_safe_op_definitions_from_breaking_ones(changed, is_safe):
    old, new = ({"op": promise.describe_op(text_format.Parse(op, OpDef()))} for op in (OP, changed))
    assert any(promise.breaks(old, new)) != is_safe
    assert list(promise.breaks(old, {})) == ["op is gone"]
