"""Where TensorFlow would run each op of a traced step on a GPU machine, by its kernel registry."""

import functools
from typing import NamedTuple

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

# Their results are on the host without a copy, since no tensor's values go into them.
SHAPES = {"Shape", "ShapeN", "Size", "Rank", "VariableShape", "Const", "DisableCopyOnRead"}
CALLS = {"PartitionedCall", "StatefulPartitionedCall"}
BRANCHES = {"If", "StatelessIf", "While", "StatelessWhile", "Case", "StatelessCase"}
# Their GPU kernels read a size back before they can allocate the result.
SIZED_BY_DATA = {"Unique", "UniqueV2", "Where", "DynamicPartition", "SegmentSum", "Bincount"}


class Findings(NamedTuple):
    on_host: set[str]
    """Ops that work on data, and have no kernel that keeps it on a GPU."""
    waits: set[str]
    """Ops for which the host needs a value that the GPU computed, from data or from its sizes."""


@functools.cache
def _gpu_kernels(op_type):
    registered = kernels.get_registered_kernels_for_op(op_type).kernel
    usable = [each for each in registered if not each.label]
    return [each for device in ("GPU", "DEFAULT") for each in usable if each.device_type == device]


def _fits(kernel, op):
    for constraint in kernel.constraint:
        given = op.node_def.attr[constraint.name]
        types = [given.type] if given.HasField("type") else given.list.type
        if not set(types) <= set(constraint.allowed_values.list.type):
            return False
    return True


def _in_host_memory(kernel, op, arguments, tensors):
    names = []
    for argument in arguments:
        count = op.get_attr(argument.number_attr) if argument.number_attr else 1
        names += [argument.name] * (
            len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else count
        )
    return [
        kernel is None or name in kernel.host_memory_arg or tensor.dtype == tf.string
        for name, tensor in zip(names, tensors, strict=True)
    ]


def live_ops(graph):
    live, pending = set(), [*graph.control_outputs, *(each.op for each in graph.outputs)]
    while pending:
        if (op := pending.pop()) not in live:
            live.add(op)
            pending += [*op.control_inputs, *(each.op for each in op.inputs)]
    return [op for op in graph.get_operations() if op in live]


def _is_small(tensor):
    """Like a shape, a seed, or a number for an error message."""
    return tensor.shape.is_fully_defined() and tensor.shape.num_elements() <= 4


def _is_setting(op):
    """A variable such as the rate, the number of steps or a seed does not wait for the batch."""
    return op.type == "ReadVariableOp" and op.outputs[0].shape in ([], [1], [2])


def _kernel_of(op):
    if "CPU" in op.device:
        return None
    return next((each for each in _gpu_kernels(op.type) if _fits(each, op)), None)


def audit(graph):
    """`graph` is a traced function's. Its inputs count as data, which its first op may copy."""
    findings, data, sizes, from_gpu = Findings(set(), set()), set(), set(), set()
    for op in live_ops(graph):
        assert op.type not in CALLS, f"{op.name} hides its ops"
        inputs, outputs = ([each.ref() for each in side] for side in (op.inputs, op.outputs))
        if op.type == "Placeholder":
            data.update(outputs)
            continue
        if op.type in SHAPES:
            sizes.update(each.ref() for each in op.outputs if tf.get_static_value(each) is None)
            continue
        if _is_setting(op) or (data.isdisjoint(inputs) and sizes.isdisjoint(inputs)):
            continue
        # Arithmetic on sizes runs on the GPU like any other, unless it is in int32.
        (sizes if data.isdisjoint(inputs) else data).update(outputs)
        kernel, definition = _kernel_of(op), op_def_registry.get(op.type)
        reads = _in_host_memory(kernel, op, definition.input_arg, op.inputs)
        writes = _in_host_memory(kernel, op, definition.output_arg, op.outputs)
        types = "/".join(dict.fromkeys(each.dtype.name for each in op.inputs))
        copied = [
            each for each, host in zip(inputs, reads, strict=True) if host and each in from_gpu
        ]
        if copied or op.type in SIZED_BY_DATA | BRANCHES:
            findings.waits.add(op.type)
        is_on_host = kernel is None or (all(reads) and all(writes))
        if is_on_host and any(each.ref() in data and not _is_small(each) for each in op.inputs):
            findings.on_host.add(f"{op.type}({types})")
        from_gpu.update(each for each, host in zip(outputs, writes, strict=True) if not host)
    return findings
