"""What a traced function does, as far as its operations show."""

import hashlib
import re
from typing import Any, TypeAlias

import tensorflow as tf

from sparktf.backends.tensorflow import operation_libraries

Traced: TypeAlias = tf.types.experimental.ConcreteFunction

_KEEP_VALUES = {"Identity", "Cast", "Reshape", "Squeeze", "ExpandDims"}
_REARRANGE = _KEEP_VALUES | {"RaggedTensorToTensor", "StridedSlice", "Pad", "ConcatV2", "Pack"}
_BLEND = {"AddN", "AddV2", "Sub", "Mul", "RealDiv", "Mean", "Sum", "Max", "Maximum", "Minimum"}
_BLEND |= {"Pack", "ConcatV2", "StridedSlice"}


def calls_python(traced: Traced) -> bool:
    """Returns whether a traced function calls Python.

    Such a call names a function of this process, so no SavedModel can make it.
    """
    return any("PyFunc" in node.op for node in _nodes(traced))


def draws_randomly(traced: Traced) -> bool:
    """Returns whether a traced function draws other random numbers at each call.

    Stateless draws with a constant seed give the same numbers each time.
    """
    kinds = {node.op for node in _nodes(traced)}
    draws = {each for each in kinds if re.search("Random|Multinomial|TruncatedNormal", each)}
    has_moving_seed = bool(kinds & {"AssignVariableOp", "AssignAddVariableOp", "RngReadAndSkip"})
    return any(has_moving_seed or not each.startswith("Stateless") for each in draws)


def libraries(traced: Traced) -> tuple[str, ...]:
    """Returns the modules to import before a SavedModel of the function can be loaded."""
    return operation_libraries.providing({node.op for node in _nodes(traced)})


def parses(traced: Traced) -> bool:
    """Returns whether a traced function reads values that may be malformed, such as images."""
    return any(re.match("Decode|Parse|StringToNumber|ReadFile", node.op) for node in _nodes(traced))


def upstream(tensor: tf.Tensor, only_rearranged: bool = False) -> set[tf.Operation]:
    """Returns the operations that lead to a tensor.

    With `only_rearranged`, the search ends at each operation that computes new values.
    """
    found, pending = set(), [tensor.op]
    while pending:
        op = pending.pop()
        if op not in found:
            found.add(op)
            if not only_rearranged or op.type in _REARRANGE:
                pending += [each.op for each in op.inputs]
    return found


def pads_rows(traced: Traced) -> bool:
    return any(node.op == "RaggedTensorToTensor" for node in _nodes(traced))


def is_cast_to_integers(tensor: tf.Tensor) -> bool:
    """Returns whether a whole tensor is cast to integers, as an embedding or a lookup does."""
    return any(
        op.outputs[0].dtype.is_integer if op.type == "Cast" else is_cast_to_integers(op.outputs[0])
        for op in tensor.consumers()
        if op.type in _KEEP_VALUES and op.inputs[0] is tensor
    )


def is_squashed(tensor: tf.Tensor, or_blended: bool) -> bool:
    """Returns whether a tensor comes from a sigmoid or a softmax.

    With `or_blended`, arithmetic on nothing but those counts too.
    """
    passed = _KEEP_VALUES | _BLEND if or_blended else _KEEP_VALUES
    pending, origins = [tensor.op], set()
    while pending:
        op = pending.pop()
        if op.type in passed:
            pending += [each.op for each in op.inputs if not each.dtype.is_integer]
        elif op.type != "Const":
            origins.add(op.type)
    return bool(origins) and origins <= {"Sigmoid", "Softmax"}


def squashed_outputs(function: Traced) -> set[str]:
    """Returns the names of a loaded signature's outputs that come from a sigmoid or a softmax.

    Unlike `is_squashed`, it looks into nested functions, where such a signature's operations lie.
    """
    graph = function.graph.as_graph_def()
    library = {each.signature.name: each for each in graph.library.function}

    def is_squashed_in(nodes: Any, tensor: str) -> bool:
        name, *rest = tensor.split(":")
        node = next((each for each in nodes if each.name == name), None)
        if node is not None and node.op.endswith("PartitionedCall"):
            called = library[node.attr["f"].func.name]
            result = called.signature.output_arg[int(rest[-1]) if rest else 0].name
            return is_squashed_in(called.node_def, called.ret[result])
        if node is not None and node.op in _KEEP_VALUES:
            return is_squashed_in(nodes, node.input[0])
        return node is not None and node.op in ("Sigmoid", "Softmax")

    results = function.graph.structured_outputs
    if len(tf.nest.flatten(results)) != len(function.outputs):  # some are ragged or sparse
        return set()
    pairs = zip(sorted(results), function.outputs, strict=True)
    return {name for name, tensor in pairs if is_squashed_in(graph.node, tensor.name)}


def digest(traced: Traced) -> str:
    """Returns a digest of a traced function's operations and their numbers.

    Names and messages are left out, since they differ from process to process.
    """
    described = []
    for node in _nodes(traced):
        is_number = node.op == "Const" and node.attr["dtype"].type != tf.string.as_datatype_enum
        value = node.attr["value"].SerializeToString(deterministic=True) if is_number else b""
        described.append(node.op.encode() + value)
    return hashlib.sha256(b"".join(sorted(described))).hexdigest()


def _nodes(traced: Traced) -> list[Any]:
    graph = traced.graph.as_graph_def()
    return [*graph.node, *(node for each in graph.library.function for node in each.node_def)]
