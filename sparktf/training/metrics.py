"""Turns the workers' metric states into the logs of all rows."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from sparktf.backends.base import Logs
from sparktf.exchange.collectives import Collectives
from sparktf.model.keras_versions import reports_step_logs
from sparktf.model.libraries import overrides
from sparktf.training.replica import Replica

_MAKING_LOGS = "train_step", "test_step", "compute_metrics", "get_metrics_result"


def global_logs(
    replica: Replica, collectives: Collectives, own: Logs, averaged: Logs
) -> dict[str, Any]:
    """Merges the metrics, and returns the logs of an epoch for the rows of all workers.

    `own` is what this worker's last step returned, and `averaged` the workers' mean of that.
    """
    if collectives.size == 1:
        return plain(_results_or(replica, own))
    if set(own) != set(flat_logs(replica.model.get_metrics_result())):
        averaged = step_logs(replica, collectives, own, averaged)
    replica.merge_metrics()
    return plain(_results_or(replica, averaged))


def step_logs(replica: Replica, collectives: Collectives, own: Logs, averaged: Logs) -> Logs:
    """Merges the metrics, and returns what the last step would have returned for all rows.

    A custom step may return its metrics' results under any names. They are known by their values.
    """
    if not makes_own_logs(replica.model):
        replica.merge_metrics()
        stock = flat_logs(replica.model.get_metrics_result())
        return {name: np.asarray(value) for name, value in stock.items()}
    sources = collectives.gather_objects(_sources(replica, own) if collectives.rank == 0 else {})[0]
    replica.merge_metrics()
    results = _results(replica) if sources else {}
    return averaged | {name: results[source] for name, source in sources.items()}


def makes_own_logs(model: Any) -> bool:
    """Tells whether a model's steps may return something other than its metrics' results."""
    return any(overrides(model, name) for name in _MAKING_LOGS)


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
    results: dict[tuple[int, str], np.ndarray] = {}
    for index, metric in enumerate(replica.metrics):
        with suppress(Exception):  # one that is unused, or only holds others, has no result
            named = flat_logs({metric.name: metric.result()}) if metric.variables else {}
            results |= {(index, name): np.asarray(value) for name, value in named.items()}
    return results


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
    return first.shape == second.shape and np.allclose(first, second, 1e-6, 0, equal_nan=True)
