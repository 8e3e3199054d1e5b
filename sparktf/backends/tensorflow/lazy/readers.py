"""Finds the operations of a traced step that would see a lazy table's rows that are behind."""

from collections.abc import Iterator
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.collectives.tensors import EXCHANGE
from sparktf.backends.tensorflow.internals import bodies_of
from sparktf.backends.tensorflow.lazy.table import SCOPE, LazyTable

_PASSING_ON = ("ReadVariableOp", "Identity", "Cast")
_READING_NO_VALUES = ("Shape", "ShapeN", "Size", "Rank", "VariableShape", "DisableCopyOnRead")
_ENTERED = ("If", "StatelessIf", "PartitionedCall", "StatefulPartitionedCall")
_PYTHON = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def handle_behind(tensor: Any) -> Any:
    """Returns the eager handle of the variable that a symbolic tensor is a reading of, or None."""
    while tf.is_symbolic_tensor(tensor):
        if tensor.op.type in _PASSING_ON:
            tensor = tensor.op.inputs[0]
        elif tensor.dtype == tf.resource:
            tensor = next((x for x, inside in tensor.graph.captures if inside is tensor), None)
        else:
            return None
    return tensor


def obstacle(graph: Any, table: LazyTable) -> str | None:
    """Says why the step cannot be run with rows that are behind, if it cannot."""
    captured = {id(outer): inner for outer, inner in graph.captures}
    for variable in table.variables:
        inner = captured.get(id(variable.handle))
        users = [] if inner is None else list(_users(inner))
        for each in users:
            # A function that is differentiated returns what the lookup has read.
            is_own = SCOPE in each.name and each.type not in _PASSING_ON
            if not (is_own or each.type in _READING_NO_VALUES):
                return f"the step uses all of it, or of its optimizer's state, in {each.name}"
        if sum(each.type == "ResourceScatterUpdate" for each in users) > 1:
            return "the step updates it more than once"
    return None


def calls_python(graph: Any) -> bool:
    """Returns whether a graph calls Python, which could read any variable with no sign of that."""
    functions = graph.as_graph_def().library.function
    nodes = [(node.op, node.name) for each in functions for node in each.node_def]
    nodes += [(each.type, each.name) for each in graph.get_operations()]
    return any(kind in _PYTHON and EXCHANGE not in name for kind, name in nodes)


def _users(tensor: tf.Tensor) -> Iterator[tf.Operation]:
    """Yields the operations that take a variable's handle or its value, or let it out of sight."""
    if any(tensor is each for each in tensor.graph.outputs):
        yield tensor.op
    for operation in dict.fromkeys(tensor.consumers()):
        if operation.type in _PASSING_ON:
            yield from _users(operation.outputs[0])
        elif operation.type in _ENTERED and not _is_compiled(operation):
            given = list(operation.inputs)[operation.type.endswith("If") :]
            for body in bodies_of(operation):
                for outer, inner in zip(given, body.inputs, strict=True):
                    if outer is tensor:
                        yield from _users(inner)
        else:
            yield operation


def _is_compiled(operation: tf.Operation) -> bool:
    attributes = operation.node_def.attr
    return "_XlaMustCompile" in attributes and attributes["_XlaMustCompile"].b
