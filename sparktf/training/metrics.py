"""Turns the workers' metric states into the logs of all rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparktf.backends.base import Logs
from sparktf.exchange.collectives import Collectives
from sparktf.model.keras_versions import reports_step_logs
from sparktf.training.replica import Replica, assign, restoring


def global_logs(
    replica: Replica, collectives: Collectives, own: Logs, averaged: Logs
) -> dict[str, Any]:
    """Returns the logs for the rows of all workers.

    `own` is what this worker's last step returned, and `averaged` the workers' mean of that.
    """
    if collectives.size == 1:
        return plain(_results_or(replica, own))
    # A custom step may return its metrics' results under any names. They are known by their values.
    is_custom = set(own) != set(flat_logs(replica.model.get_metrics_result()))
    sources = collectives.gather_objects(_sources(replica, own))[0] if is_custom else {}
    with restoring(replica.metric_state):
        assign(replica.metric_state, collectives.sum_arrays(replica.metric_terms()))
        results = _results(replica) if sources else {}
        known = {name: results[source] for name, source in sources.items()}
        return plain(_results_or(replica, averaged | known))


def flat_logs(logs: Any) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in (logs or {}).items():
        flat |= flat_logs(value) if isinstance(value, Mapping) else {name: value}
    return flat


def weighted(logs: Logs, fraction: float) -> list[np.ndarray]:
    """Returns one worker's terms of the logs' mean. A filler's logs may be NaN, and count as 0."""
    return [np.where(fraction, value, 0) * fraction for value in logs.values()]


def plain(logs: Mapping[str, Any]) -> dict[str, Any]:
    """Converts logs to what Keras gives callbacks: floats, or arrays for several values."""
    values = {name: np.asarray(logs[name]) for name in sorted(logs)}
    return {name: value if value.ndim else float(value) for name, value in values.items()}


def jsonable(value: Any) -> Any:
    """Converts a value to what JSON can hold, or else to text. Callbacks may log anything."""
    if isinstance(value, Mapping):
        return {str(name): jsonable(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(each) for each in value]
    if hasattr(value, "__array__"):
        return jsonable(np.asarray(value).tolist())
    return value if isinstance(value, str | int | float | None) else str(value)


def _results_or(replica: Replica, logs: Logs) -> Logs:
    """Returns the metrics' results, unless the step returned something else, as Keras does."""
    results = flat_logs(replica.model.get_metrics_result())
    return results if set(results) == set(logs) or not reports_step_logs() else logs


def _results(replica: Replica) -> dict[tuple[int, str], np.ndarray]:
    return {
        (index, name): np.asarray(value)
        for index, metric in enumerate(replica.metrics)
        if metric.variables
        for name, value in flat_logs({metric.name: metric.result()}).items()
    }


def _sources(replica: Replica, logs: Logs) -> dict[str, tuple[int, str]]:
    results = _results(replica)
    sources = {}
    for name, value in logs.items():
        equal = [key for key, result in results.items() if _same(result, value)]
        named = [key for key in equal if key[1] == name]
        if named or (equal and value.any()):  # a metric that was never updated gives 0 too
            sources[name] = (named or equal)[0]
    return sources


def _same(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=1e-6, atol=0)
