"""Describes a traced function by its operations, their wiring and their constants.

An operation's digest covers its type, its settings and the digests of its inputs. Names and the
order of operations, which differ from process to process, play no part.
"""

import functools
import itertools
import re
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import sparktf
from sparktf.backends.tensorflow.proof.description import Fact, Sketch, digest_of, summary_of
from sparktf.backends.tensorflow.signature.graphs import Traced

Summary = tuple[str, list[Sketch]]

# Those that count although no result depends on them. Assertions and printing do not.
_HAS_EFFECT = re.compile(
    "Assign|Resource(?!Gather)|LookupTable(Insert|Remove)|.*PyFunc|(If|While|Case)$|StatefulPart"
)
_INCIDENTAL_SETTINGS = {"token", "shared_name", "seed", "seed2", "config_proto", "message"}
_INCIDENTAL_SETTINGS |= {"output_shapes"}
_TABLE_TYPES = (tf.string, tf.int64, tf.int32, tf.float32)


class Operations:
    def __init__(self, traced: Traced) -> None:
        self._graph = traced.graph
        definition = traced.graph.as_graph_def()
        self._library = {each.signature.name: each for each in definition.library.function}
        self._function_digests: dict[str, str] = {}
        self._inner_facts: dict[tuple[Any, ...], Fact] = {}
        nodes = _needed(definition.node, [each.name for each in traced.outputs])
        self.variables: list[tf.Variable] = []  # in the order of their first use
        given = self._arguments(traced, {node.name for node in nodes})
        self._summaries, facts = self._facts(nodes, given, place=None)
        results = [self._summaries[each.op.name] for each in traced.outputs]
        order = digest_of([digest for digest, _ in results], _keys(traced.structured_outputs))
        returned = Fact(order, [each for _, own in results for each in own], "what it returns")
        self.facts = [*facts, *self._inner_facts.values(), returned]

    def _arguments(self, traced: Traced, needed: set[str]) -> dict[str, Summary]:
        """Returns summaries of the function's inputs and captures, by their placeholders' names."""
        given: dict[str, Summary] = {
            each.op.name: (digest_of("input", at), []) for at, each in enumerate(traced.inputs)
        }
        variables = {id(each.handle): each for each in traced.variables}
        for outer, inner in traced.graph.captures:
            if inner.op.name not in needed:
                continue
            if id(outer) in variables:
                variable = variables[id(outer)]
                digest = digest_of(len(self.variables), variable.dtype, variable.shape)
                given[inner.op.name] = digest, []
                self.variables.append(variable)
            elif outer.dtype == tf.resource:
                given[inner.op.name] = table_digest(outer, _lookup_types(inner)), []
            elif outer.dtype == tf.variant:
                given[inner.op.name] = "variant", []
            else:
                given[inner.op.name] = summary_of(np.asarray(outer))
        return given

    def _facts(
        self, nodes: Sequence[Any], given: Mapping[str, Summary], place: str | None
    ) -> tuple[dict[str, Summary], list[Fact]]:
        """Returns a summary of each node by its name, and a fact for each operation.

        A constant's floats become part of the facts of the operations that take it.
        """
        summaries, facts = dict(given), []
        calls = set()
        for node in nodes:
            if node.name in given:
                continue
            if node.op == "Const":
                summaries[node.name] = summary_of(tf.make_ndarray(node.attr["value"].tensor))
                continue
            where = place or self._place_of(node.name)
            inputs, sketches = [], []
            for name, output in _inputs(node):
                digest, own = summaries.get(name, ("argument", []))
                inputs.append((digest, "" if name in calls else output))
                sketches += own
            # TensorFlow chooses the order of what a function captures, and returns for gradients.
            if _called_by(node):
                calls.add(node.name)
            if node.name in calls or node.op == "AddN":
                inputs, sketches = sorted(inputs), sorted(sketches)
            summaries[node.name] = digest_of(node.op, self._settings(node, where), inputs), []
            facts.append(Fact(summaries[node.name][0], sketches, where))
        return summaries, facts

    def _settings(self, node: Any, place: str) -> list[Any]:
        if called := _called_by(node):
            return [self._function_digest(name, place) for name in called]
        names = sorted(name for name in node.attr if name not in _INCIDENTAL_SETTINGS)
        return [
            (name, node.attr[name].SerializeToString(deterministic=True))
            for name in names
            if not name.startswith("_")
        ]

    def _function_digest(self, name: str, place: str) -> str:
        if name not in self._function_digests:
            function = self._library[name]
            nodes = _needed(function.node_def, function.ret.values())
            summaries, facts = self._facts(nodes, {}, place)
            for fact in facts:
                self._inner_facts.setdefault((fact.digest, *fact.sketches), fact)
            self._function_digests[name] = digest_of(
                sorted({each for each, _ in summaries.values()})
            )
        return self._function_digests[name]

    def _place_of(self, name: str) -> str:
        """The layer, and the line of code outside Keras that made the operation, if any did."""
        layer = name.rpartition("/")[0] or name
        line = users_line(self._graph.get_operation_by_name(name))
        return f"{layer} ({line})" if line else layer


def users_line(operation: tf.Operation) -> str | None:
    for frame in reversed(list(operation.traceback or ())):
        if not _is_framework(frame.filename):
            return f"{frame.name} in {frame.filename}, line {frame.lineno}"
    return None


def _needed(nodes: Sequence[Any], results: Iterable[str]) -> list[Any]:
    """Returns the nodes that lead to a result or have an effect, each after its inputs."""
    by_name = {node.name: node for node in nodes}
    pending = [each.partition(":")[0] for each in results]
    pending += [node.name for node in nodes if _HAS_EFFECT.match(node.op)]
    needed = set()
    while pending:
        name = pending.pop()
        if name in by_name and name not in needed:
            needed.add(name)
            pending += [each for each, _ in _inputs(by_name[name])]
    ordered: dict[str, Any] = {}
    pending = [node.name for node in reversed(nodes) if node.name in needed]
    while pending:
        node = by_name[pending[-1]]
        waiting = [name for name, _ in _inputs(node) if name in needed and name not in ordered]
        if waiting:
            pending += waiting
        else:
            ordered[pending.pop()] = node
    return list(ordered.values())


def _inputs(node: Any) -> list[tuple[str, str]]:
    """Returns each input of a node as the name of an operation, and which of its outputs it is."""
    parts = [each.partition(":") for each in node.input if not each.startswith("^")]
    return [(name, output) for name, _, output in parts]


def _called_by(node: Any) -> list[str]:
    """The functions that a call, a loop or a condition runs."""
    if not node.op.endswith(("Call", "If", "While", "Case", "Dataset")):
        return []
    settings = [node.attr[name] for name in sorted(node.attr)]
    functions = [one for each in settings for one in (each.func, *each.list.func)]
    return [each.name for each in functions if each.name]


def _keys(result: Any) -> list[str]:
    return sorted(map(str, result)) if isinstance(result, Mapping) else []


def _lookup_types(placeholder: tf.Tensor) -> list[tuple[tf.DType, tf.DType]]:
    lookups = [each for each in placeholder.consumers() if each.type == "LookupTableFindV2"]
    return [(each.get_attr("Tin"), each.get_attr("Tout")) for each in lookups[:1]]


def table_digest(handle: tf.Tensor, types: Sequence[tuple[tf.DType, tf.DType]]) -> str:
    """Returns a digest of a lookup table's contents, or "resource" if it has none to read.

    `types` has those of its keys and values. If it is empty, each pair is tried, and TensorFlow
    logs a warning for each wrong one.
    """
    for key_type, value_type in types or itertools.product(_TABLE_TYPES, repeat=2):
        with suppress(tf.errors.OpError):
            if not tf.raw_ops.LookupTableSizeV2(table_handle=handle):
                break
            # With wrong types a lookup raises, where an export would end the process.
            nothing, default = tf.zeros([0], key_type), tf.zeros([], value_type)
            tf.raw_ops.LookupTableFindV2(table_handle=handle, keys=nothing, default_value=default)
            keys, values = tf.raw_ops.LookupTableExportV2(
                table_handle=handle, Tkeys=key_type, Tvalues=value_type
            )
            return digest_of(
                sorted(zip(keys.numpy().tolist(), values.numpy().tolist(), strict=True))
            )
    return "resource"


@functools.cache
def _is_framework(file: str) -> bool:
    folders = [Path(each.__file__ or "").parent for each in (keras, tf, sparktf)]
    folders.append(folders[0].with_name("tf_keras"))
    is_standard = file.startswith(sysconfig.get_path("stdlib")) and "site-packages" not in file
    return is_standard or any(Path(file).is_relative_to(each) for each in folders)
