"""What a traced function does, as far as its operations show."""

import hashlib
from typing import Any, TypeAlias

import tensorflow as tf

Traced: TypeAlias = tf.types.experimental.ConcreteFunction

_KEEP_VALUES = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims"}
_BLEND = {"AddN", "AddV2", "Sub", "Mul", "RealDiv", "Mean", "Sum", "Max", "Maximum", "Minimum"}
_BLEND |= {"Pack", "ConcatV2", "StridedSlice"}


def calls_python(traced: Traced) -> bool:
    """Such a call names a function of this process, so no SavedModel can make it."""
    return any("PyFunc" in node.op for node in _nodes(traced))


def pads_rows(traced: Traced) -> bool:
    return any(node.op == "RaggedTensorToTensor" for node in _nodes(traced))


def is_cast_to_integers(tensor: tf.Tensor) -> bool:
    """As a whole, which is what an embedding or a lookup does with floats."""
    return any(
        op.outputs[0].dtype.is_integer if op.type == "Cast" else is_cast_to_integers(op.outputs[0])
        for op in tensor.consumers()
        if op.type in _KEEP_VALUES and op.inputs[0] is tensor
    )


def is_squashed(tensor: tf.Tensor, or_blended: bool) -> bool:
    """Whether it comes from a sigmoid or a softmax, or from arithmetic on nothing but those."""
    passed = _KEEP_VALUES | _BLEND if or_blended else _KEEP_VALUES
    pending, origins = [tensor.op], set()
    while pending:
        op = pending.pop()
        if op.type in passed:
            pending += [each.op for each in op.inputs if not each.dtype.is_integer]
        elif op.type != "Const":
            origins.add(op.type)
    return bool(origins) and origins <= {"Sigmoid", "Softmax"}


def digest(traced: Traced) -> str:
    """Of the operations and their numbers. Names and messages differ from process to process."""
    described = []
    for node in _nodes(traced):
        is_number = node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum
        value = node.attr["value"].SerializeToString(deterministic=True) if is_number else b""
        described.append(node.op.encode() + value)
    return hashlib.sha256(b"".join(sorted(described))).hexdigest()


def _nodes(traced: Traced) -> list[Any]:
    graph = traced.graph.as_graph_def()
    return [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
