"""The driver's side of tf.data: looks at a pipeline, and makes it ready for a worker to run."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import tensorflow as tf

from sparktf import _pickling
from sparktf.backends.tensorflow.worker.streams import restore_dataset
from sparktf.columns import in_memory
from sparktf.columns.in_memory import Named
from sparktf.errors import SparkTFError
from sparktf.model.keras_versions import stated_inputs
from sparktf.orca.inputs import Arrays, Input, Pipeline

_IGNORE_EXTERNAL_STATE = 1  # random operations draw afresh on the worker


@dataclass(frozen=True)
class Extent:
    """How many batches the caller wants."""

    option: str  # the argument that gives `steps`
    steps: int | None
    epochs: int | None = None  # for training, where each epoch goes on from the last


@dataclass(frozen=True)
class Batched:
    dataset: tf.data.Dataset
    creator: Callable[[], tf.data.Dataset] | None  # None for a live dataset

    @classmethod
    def of(cls, data: Any, config: dict[str, Any], batch_size: int, model: Any) -> "Batched":
        if isinstance(data, tf.data.Dataset):
            _check_dense(data)
            _refuse_batches(data, model)
            return cls(data.batch(batch_size), None)
        creator = partial(data, config | {"batch_size": batch_size}, batch_size)
        dataset = creator()
        if not isinstance(dataset, tf.data.Dataset):
            raise SparkTFError(
                f"A data creator must return a tf.data.Dataset, not {type(dataset).__name__}."
            )
        _check_dense(dataset)
        if any(spec.shape.rank == 0 for spec in tf.nest.flatten(dataset.element_spec)):
            raise SparkTFError(
                "A data creator must return batches. End it with .batch(batch_size)."
            )
        return cls(dataset, creator)

    def first(self) -> Any:
        for element in self.dataset.take(1).as_numpy_iterator():
            return element
        raise SparkTFError("The dataset is empty, so there is nothing to work on.")

    def limited(self, extent: Extent) -> tf.data.Dataset:
        if extent.steps is not None:
            return self.dataset.take(extent.steps * (extent.epochs or 1))
        if self.dataset.cardinality() == tf.data.INFINITE_CARDINALITY:
            raise SparkTFError(f"This dataset repeats for ever, so it needs {extent.option}.")
        return self.dataset

    def as_input(self, extent: Extent) -> Input:
        limited, first = self.limited(extent), self.first()
        make = self.creator or _portable(self.dataset)
        if make is None:
            # With `steps`, all epochs' batches are drawn in one go.
            if extent.steps is None and (extent.epochs or 1) > 1 and _changes_its_rows(limited):
                raise SparkTFError(
                    "This dataset changes its rows at random, and cannot leave the driver: it "
                    "calls Python or holds over 2 GiB. So every epoch would get the same changes. "
                    "Return it from a creator function, which runs on the workers."
                )
            return Arrays(partial(_shards, limited), in_memory.name_parts(first)[1])
        steps = extent.steps if extent.steps and extent.epochs else _count(limited)
        packed = _pickling.dumps(make, "the data creator")
        return Pipeline(
            first, self.dataset.element_spec, packed, steps, rewinds=extent.epochs is None
        )


def _shards(dataset: tf.data.Dataset) -> Iterator[Named]:
    return (in_memory.name_parts(element)[0] for element in dataset.as_numpy_iterator())


def _changes_its_rows(dataset: tf.data.Dataset) -> bool:
    """Whether two passes differ in more than the order of the rows."""

    def add_batch(total: tf.Tensor, batch: Any) -> tf.Tensor:
        columns = [tf.fingerprint(each) for each in tf.nest.flatten(batch)]
        rows = tf.bitcast(tf.fingerprint(tf.concat(columns, 1)), tf.int64)
        return total + tf.reduce_sum(rows)

    first, second = (int(dataset.reduce(tf.constant(0, tf.int64), add_batch)) for _ in range(2))
    return first != second


def _count(dataset: tf.data.Dataset) -> int:
    known = int(dataset.cardinality())
    return known if known >= 0 else int(dataset.reduce(0, lambda count, _: count + 1))


def _portable(dataset: tf.data.Dataset) -> Callable[[], tf.data.Dataset] | None:
    try:
        graph = tf.raw_ops.DatasetToGraphV2(
            input_dataset=tf.data.experimental.to_variant(dataset),
            external_state_policy=_IGNORE_EXTERNAL_STATE,
            strip_device_assignment=True,
        ).numpy()
    except tf.errors.OpError:
        return None
    parsed = tf.compat.v1.GraphDef.FromString(graph)
    nodes = [node for function in parsed.library.function for node in function.node_def]
    if not graph or any("PyFunc" in node.op for node in nodes):
        return None
    return partial(restore_dataset, graph, dataset.element_spec)


def _check_dense(dataset: tf.data.Dataset) -> None:
    for spec in tf.nest.flatten(dataset.element_spec):
        if not isinstance(spec, tf.TensorSpec):
            raise SparkTFError(f"A dataset must give dense tensors, not {spec}. Pad or convert it.")


def _refuse_batches(dataset: tf.data.Dataset, model: Any) -> None:
    """Raises if a live dataset seems to be batched already.

    A live dataset is batched here, and a second batch dimension would be taken for data.
    """
    specs, inputs = tf.nest.flatten(dataset.element_spec), stated_inputs(model)
    ranks = [len(each.shape) for each in inputs]
    open_ended = all(spec.shape.rank and spec.shape[0] is None for spec in specs)
    if ranks and open_ended and sorted(ranks) == sorted(s.shape.rank for s in specs[: len(ranks)]):
        raise SparkTFError(
            "This dataset is batched already. Pass it without .batch(), or return it from a "
            "creator function."
        )
