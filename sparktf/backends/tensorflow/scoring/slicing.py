"""Takes many rows through a model a slice at a time, within one call of a graph.

A small slice stays in the processor's cache, and a call from Python for each would cost as much as
a small model does.
"""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from sparktf._arithmetic import ceil_div


def in_slices(serve: Callable[[Any], Any], spec: Any, rows: int) -> Callable[[Any], Any]:
    """Returns a traced function that passes its input to `serve`, `rows` rows at a time.

    The model's inputs and outputs must have one shape for all rows.
    """
    # A loop's arrays need their types before its body is traced.
    outputs = tf.function(serve, autograph=False).get_concrete_function(spec).structured_outputs

    def serve_all(inputs: Any) -> Any:
        def serve_slice(index: tf.Tensor) -> Any:
            start = index * rows
            return serve(tf.nest.map_structure(lambda each: each[start : start + rows], inputs))

        def step(index: tf.Tensor, arrays: list[Any]) -> Any:
            pairs = zip(arrays, tf.nest.flatten(serve_slice(index)), strict=True)
            return index + 1, [array.write(index, output) for array, output in pairs]

        count = ceil_div(tf.shape(tf.nest.flatten(inputs)[0])[0], rows)
        empty = [
            tf.TensorArray(each.dtype, count, infer_shape=False)
            for each in tf.nest.flatten(outputs)
        ]
        _, filled = tf.while_loop(lambda at, _: at < count, step, (0, empty), parallel_iterations=1)
        return tf.nest.pack_sequence_as(outputs, [array.concat() for array in filled])

    # Traced here, or TensorFlow would take a tuner's many models for needless retracing, and warn.
    return tf.function(serve_all, autograph=False).get_concrete_function(spec)
