"""What a traced function does, as far as its operations show."""

import hashlib
from typing import Any, TypeAlias

import tensorflow as tf

Traced: TypeAlias = tf.types.experimental.ConcreteFunction


def calls_python(traced: Traced) -> bool:
    """Such a call names a function of this process, so no SavedModel can make it."""
    return any("PyFunc" in node.op for node in _nodes(traced))


def pads_rows(traced: Traced) -> bool:
    return any(node.op == "RaggedTensorToTensor" for node in _nodes(traced))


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
