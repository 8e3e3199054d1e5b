"""Reads and sets TensorFlow's global seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.internals import keeping_tensorflows_seed
from sparktf.copying import generators
from sparktf.model.libraries import import_legacy

_UNSEEDED = 87654321  # TensorFlow's global seed until one is set


def is_program_seeded() -> bool:
    """Whether `keras.utils.set_random_seed` has been called, which also seeds TensorFlow."""
    return bool(tf.compat.v1.get_seed(1)[0] != _UNSEEDED)


@contextmanager
def seeded_for_a_while(seed: int, is_legacy: bool) -> Iterator[None]:
    """Seeds all random generators, and restores Python's, NumPy's and TensorFlow's afterwards.

    Use it within `in_own_thread`, since Keras keeps the rest of its random state for each thread.
    """
    with generators.restoring_globals(), keeping_tensorflows_seed():
        (import_legacy() if is_legacy else keras).utils.set_random_seed(seed)
        yield
