"""A zip file of large tensors, which are written and read without a second copy in memory."""

import json
import math
import pickle
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow import filling

_HEADER, _SPECS = "header", "specs.json"


def write(file: IO[bytes], header: bytes, tensors: Iterable[tf.Tensor]) -> None:
    specs = []
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_HEADER, header)
        for number, tensor in enumerate(tensors):
            specs.append([tensor.dtype.name, tensor.shape.as_list()])
            with archive.open(str(number), "w", force_zip64=True) as entry:
                if tensor.dtype == tf.string:
                    pickle.dump(tensor.numpy(), entry)
                else:
                    entry.write(np.ravel(tensor).view(np.uint8).data)
        archive.writestr(_SPECS, json.dumps(specs))


class TensorFile:
    def __init__(self, path: Path) -> None:
        self._archive = zipfile.ZipFile(path)
        self._specs = json.loads(self._archive.read(_SPECS))
        self.header, self.count = self._archive.read(_HEADER), len(self._specs)

    def tensor_at(self, number: int) -> tf.Tensor:
        name, shape = self._specs[number]
        dtype = tf.as_dtype(name)
        with self._archive.open(str(number)) as entry:
            if dtype == tf.string:
                return tf.constant(pickle.load(entry), dtype)

            def next_rows(rows_shape: list[int]) -> np.ndarray:
                content = entry.read(math.prod(rows_shape) * dtype.size)
                return np.frombuffer(content, dtype.as_numpy_dtype).reshape(rows_shape)

            if math.prod(shape) <= filling.VALUES_IN_A_SLICE or dtype != tf.float32:
                return tf.constant(next_rows(shape))
            return filling.filled(shape, lambda start, end: next_rows([end - start, *shape[1:]]))
