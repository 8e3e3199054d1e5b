"""Takes the waiting out of TensorFlow's distributed datasets, for a worker with one CPU replica.

At every epoch TensorFlow traces and starts a prefetcher for each device, although the rows are on
that device already. At every step it asks the other workers whether they have rows, with a dozen
eager operations and a new pool of threads. For a small model both take far longer than the step.
"""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparktf.errors import SparkTFError
from sparktf.model.private_names import find

_INPUT = "tensorflow.python.distribute.input_lib"
# One object for all, since an iterator with other options makes a tf.function trace again.
_NO_PREFETCHER = tf.distribute.InputOptions(
    experimental_fetch_to_device=False,
    experimental_replication_mode=tf.distribute.InputReplicationMode.PER_REPLICA,
)


def read_without_waiting() -> None:
    """Patches distributed datasets to read without waiting, for the rest of this process."""
    names = "DistributedIterator", "DistributedDataset", "DistributedDatasetsFromFunction"
    try:
        iterator, *datasets = [find(f"{_INPUT}:{name}") for name in names]
    except SparkTFError:  # a script runs without this too
        return
    for dataset in datasets:
        dataset.__iter__ = _without_prefetcher(dataset.__iter__)
    iterator.get_next_as_optional = _in_one_graph(iterator.get_next_as_optional)
    iterator.get_next = _through_optional(iterator.get_next)


def _without_prefetcher(make_iterator: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(make_iterator)
    def make(dataset: Any) -> Any:
        if has_one_cpu_replica(dataset._strategy):
            dataset._options = _NO_PREFETCHER
        return make_iterator(dataset)

    return make


def _in_one_graph(fetch: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.cache
    def traced_for(spec: tf.TypeSpec) -> Any:
        return tf.function(lambda iterator: fetch(iterator), autograph=False)

    @functools.wraps(fetch)
    def get_next_as_optional(iterator: Any) -> Any:
        if _asks_peers_eagerly(iterator):
            return traced_for(tf.type_spec_from_value(iterator))(iterator)
        return fetch(iterator)

    return get_next_as_optional


def _through_optional(fetch: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(fetch)
    def get_next(iterator: Any, name: str | None = None) -> Any:
        if not _asks_peers_eagerly(iterator):
            return fetch(iterator, name)
        batch = iterator.get_next_as_optional()
        if not batch.has_value():
            raise tf.errors.OutOfRangeError(None, None, "End of sequence")
        return batch.get_value()

    return get_next


def _asks_peers_eagerly(iterator: Any) -> bool:
    is_ours = iterator._options is _NO_PREFETCHER
    return is_ours and iterator._enable_get_next_as_optional and tf.executing_eagerly()


def has_one_cpu_replica(strategy: Any) -> bool:
    if not isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        return False
    devices = strategy.extended.worker_devices
    return [tf.DeviceSpec.from_string(each).device_type for each in devices] == ["CPU"]
