"""Finds the losses and metrics whose result for a batch may not follow from those of its shares.

It goes by their code, since the values of a few rows can hide that. See `row_flow.py`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from sparktf.model import keras_internals
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.patches.scoring import Scoring
from sparktf.model.state_access import tf_variable
from sparktf.training.step import padding
from sparktf.training.step.row_flow import RowFlow, Rows, Whole

Named = dict[str, Any]
_Function = Callable[[Any], Any]

_PRIMES = (211, 223, 227, 229, 233, 239, 241, 251)
_UPDATES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_READS = ("ReadVariableOp", "ResourceGather", "LookupTableFindV2")


def couples_rows(scoring: Scoring, is_share: bool = True) -> bool:
    """For a call that an eager step has made: on a few rows, or else on a whole batch."""
    if not scoring.is_function:
        return not is_keras_own(type(scoring.part)) and _state_couples(scoring, is_share)
    is_weighted = scoring.weight is not None or keras_internals.mask_of(scoring.y_pred) is not None
    if is_weighted and scoring.values().shape.rank == 0:
        return True  # Keras multiplies it by the batch's mean weight
    if type(scoring.part) is getattr(keras.losses, "CTC", None):  # it loops over time, not rows
        return False
    rows = scoring.y_true, scoring.y_pred
    return _couples(lambda given: scoring.on(*given).values(), rows, _result_mixes, is_share)


def computation_couples(
    compute: Callable[..., Any], arguments: tuple[Any, ...], named: Named, is_share: bool = True
) -> bool:
    """For a model's own `compute_loss`."""
    return _couples(_unpacking(compute), (arguments, named), _result_mixes, is_share)


def needs_features(compute: Callable[..., Any], arguments: tuple[Any, ...], named: Named) -> bool:
    """Most do not look at `x`, which may be far larger than the rest."""

    def operations(x: Any) -> list[str] | None:
        trace = _trace(_unpacking(compute), (arguments, named | {"x": x}), rows=None)
        kinds = [each.type for each in trace.graph.get_operations()] if trace else None
        return kinds and [each for each in kinds if each != "Placeholder"]

    without = operations(None) if "x" in named else None
    return without is None or without != operations(named["x"])


def _unpacking(compute: Callable[..., Any]) -> _Function:
    return lambda given: compute(*given[0], **given[1])


@dataclass(frozen=True)
class _Trace:
    graph: tf.Graph
    batch: list[tf.Tensor]
    result: Any


def _trace(function: _Function, given: Any, rows: int | None) -> _Trace | None:
    """At that number of rows, or else at the given one. None if the code raises."""
    batch, results = [], []

    def placeholder(like: tf.Tensor) -> tf.Tensor:
        batch.append(tf.compat.v1.placeholder(like.dtype, [rows or len(like), *like.shape[1:]]))
        return batch[-1]

    def run() -> None:
        results.append(function(padding.map_rows(placeholder, given)))

    try:
        graph = tf.function(run, autograph=False).get_concrete_function().graph
    except Exception:
        return None
    return _Trace(graph, batch, results[-1])


def _couples(
    function: _Function,
    given: Any,
    mixes: Callable[[_Trace, RowFlow], bool],
    is_share: bool,
    totals: Sequence[tf.Variable] = (),
) -> bool:
    tensors = [each for each in tf.nest.flatten(given) if isinstance(each, tf.Tensor)]
    sizes = [size for each in tensors for size in each.shape[1:] if size]
    first, second, *_ = (each for each in _PRIMES if all(size % each for size in sizes))
    trace, twin = _trace(function, given, first), _trace(function, given, second)
    if trace is None or twin is None:
        # Code that only takes these rows has more of them from elsewhere, as from an attribute
        # that `call` has set. The whole batch would not fit those.
        return not (is_share and _trace(function, given, rows=None))
    kinds, others = ([x.type for x in each.graph.get_operations()] for each in (trace, twin))
    if kinds != others:
        return True
    own = {id(each.handle) for each in totals}
    handles = [inner for outer, inner in trace.graph.captures if id(outer) in own]
    return mixes(trace, RowFlow((trace.graph, twin.graph), (first, second), trace.batch, handles))


def _result_mixes(trace: _Trace, flow: RowFlow) -> bool:
    if not tf.is_symbolic_tensor(trace.result):
        return False  # a constant
    found = flow.of(trace.result)
    if trace.result.shape.rank == 0:
        return found not in (Whole.MEAN, Whole.FREE)
    return not (isinstance(found, Rows) and found.axis == 0)


def _state_couples(scoring: Scoring, is_share: bool) -> bool:
    def update(given: Any) -> Any:
        return scoring.on(*given)()

    scoring()  # it may make its variables only now
    totals = list(map(tf_variable, scoring.part.variables))
    return _couples(update, scoring.tensors, _updates_mix, is_share, totals)


def _updates_mix(trace: _Trace, flow: RowFlow) -> bool:
    for operation in trace.graph.get_operations():
        takes_variable = any(each.dtype == tf.resource for each in operation.inputs)
        adds_sum = operation.type in _UPDATES and flow.is_sum(operation.inputs[1])
        if takes_variable and operation.type not in _READS and not adds_sum:
            return True
    return False
