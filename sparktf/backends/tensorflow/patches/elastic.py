"""Has RandomElasticTransform distort each row's own image.

Where a graph leaves the number of rows open, Keras gives every row the first row's image.
"""

from contextlib import nullcontext
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import Patch, replacing_in_step


def distorting_each_row() -> Patch:
    kind = getattr(keras.layers, "RandomElasticTransform", None)
    if kind is None:
        return nullcontext()
    plain = kind.transform_images

    def transform(layer: Any, images: Any, transformation: Any, training: bool = True) -> Any:
        if transformation is None or images.shape[0] is not None:
            return plain(layer, images, transformation, training)

        def one(row: Any) -> tf.Tensor:
            own = transformation | {"apply_transform": row[1][None]}
            return plain(layer, row[0][None], own, training)[0]

        rows = images, transformation["apply_transform"]
        return tf.map_fn(one, rows, fn_output_signature=layer.compute_dtype, parallel_iterations=1)

    return replacing_in_step(kind, "transform_images", transform)
