"""`gen_tensorflow_dataset`."""

from typing import Any

import numpy as np
import tensorflow as tf

from sparktf._options import is_spark_frame
from sparktf.errors import SparkTFError
from sparktf.scripts.staged_frame import StagedFrame

# Going to the store again at every epoch would take longer than a small table's steps.
_IN_MEMORY_BYTES = 32 << 20


def gen_tensorflow_dataset(data: Any) -> tf.data.Dataset:
    """Makes a `tf.data.Dataset` of the rows of a script's data.

    Args:
        data: A NumPy array, a pandas DataFrame or Series, a list, or a Spark DataFrame that was
            handed to `run_tensorflow_script`. Or a tuple of those, whose rows are paired.

    Returns:
        An unbatched dataset. It reads a large Spark DataFrame a block at a time.

    Example::

        batches = gen_tensorflow_dataset((train["features"], train["label"])).batch(32)
    """
    values = [_checked(value) for value in (data if isinstance(data, tuple) else (data,))]
    lengths = [len(value) for value in values]
    if len(set(lengths)) != 1:
        raise SparkTFError(
            f"gen_tensorflow_dataset pairs rows by position, so it needs values of one length, "
            f"not {lengths}."
        )
    parts = tuple(_streamed(v) if isinstance(v, StagedFrame) else _sliced(v) for v in values)
    dataset = tf.data.Dataset.zip(parts) if isinstance(data, tuple) else parts[0]
    options = tf.data.Options()
    # There are no files for a strategy to share out, and it would say so at length.
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return dataset.with_options(options)


def _checked(value: Any) -> np.ndarray | StagedFrame:
    if isinstance(value, StagedFrame):
        return value
    if is_spark_frame(value):
        raise SparkTFError(
            "gen_tensorflow_dataset reads a Spark DataFrame only inside a script. Pass it as "
            "run_tensorflow_script(..., data={'name': frame})."
        )
    try:
        array = np.asarray(value)
        if array.dtype == object and array.ndim and array.size and not _is_text(array.flat[0]):
            # pandas falls back on objects for mixed or nullable numbers and for cells of arrays.
            array = np.array(array.tolist())
            if array.dtype.kind not in "biuf":
                raise ValueError("it mixes numbers with text or nulls")
    except ValueError as error:
        raise _not_a_tensor(error) from None
    if array.ndim == 0:
        raise SparkTFError(
            f"gen_tensorflow_dataset needs arrays, data frames or a tuple of them, not "
            f"{type(value).__name__}."
        )
    return array


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def _sliced(array: np.ndarray) -> tf.data.Dataset:
    try:
        return tf.data.Dataset.from_tensor_slices(array)
    except (TypeError, ValueError) as error:
        raise _not_a_tensor(error) from None


def _streamed(frame: StagedFrame) -> tf.data.Dataset:
    blocks = frame.blocks()
    first = next(blocks)
    if first.dtype != object and first[0].nbytes * len(frame) <= _IN_MEMORY_BYTES:
        return _sliced(np.concatenate([first, *blocks]))
    dtype = tf.string if first.dtype == object else tf.as_dtype(first.dtype)
    block = tf.TensorSpec((None, *first.shape[1:]), dtype)
    rows = tf.data.Dataset.from_generator(frame.blocks, output_signature=block).unbatch()
    return rows.apply(tf.data.experimental.assert_cardinality(len(frame)))


def _not_a_tensor(error: Exception) -> SparkTFError:
    return SparkTFError(
        f"gen_tensorflow_dataset cannot make one tensor of this value: {error}. Give rows of one "
        "shape without nulls, and pass text and numbers as separate values of a tuple."
    )
