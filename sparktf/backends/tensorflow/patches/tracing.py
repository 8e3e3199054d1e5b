"""Changes Keras and TensorFlow for one thread, which traces a model only to look at the graph."""

import itertools
import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow import object_internals
from sparktf.backends.tensorflow.patches.replacing import Patch, Replacement, replacing_in_step
from sparktf.errors import SparkTFError
from sparktf.model import private_names

_LARGE_VALUES = 1 << 18
_FULL_UPDATES = 2
_plain_variable = private_names.find(
    "tensorflow.python.ops.resource_variable_ops:default_variable_creator_v2"
)


def in_this_thread(owner: object, name: str, replacement: Replacement) -> Patch:
    """Returns a patch whose replacement is used only in the calling thread.

    The driver's other threads may be using Keras meanwhile.
    """
    thread, plain = threading.get_ident(), getattr(owner, name)

    def choose(*arguments: Any, **named: Any) -> Any:
        return (replacement if threading.get_ident() == thread else plain)(*arguments, **named)

    return replacing_in_step(owner, name, choose)


def without_cached_traces() -> Patch:
    """Calls a twin of each tf.function, whose own traces would outlive this one or predate it."""
    kind, twins = object_internals.TF_FUNCTION, dict[int, Any]()
    plain = kind.__call__

    def call(function: Any, /, *arguments: Any, **named: Any) -> Any:
        if type(function) is not kind:  # loaded from a SavedModel, so it has no Python code
            return plain(function, *arguments, **named)
        if id(function) not in twins:
            options = object_internals.options_of(function)
            twins[id(function)] = function, tf.function(function.python_function, **options)
        return plain(twins[id(function)][1], *arguments, **named)

    return in_this_thread(kind, "__call__", call)


def with_new_traces() -> Patch:
    """Returns a patch under which each tf.function is traced anew, unless code runs eagerly.

    A trace that a user's tf.function has kept was made without the patches now in force.
    """
    return nullcontext() if tf.executing_eagerly() else without_cached_traces()


@contextmanager
def throwaway_variables() -> Iterator[list[tf.Variable]]:
    """Yields a list that collects the variables made within the block.

    Large ones have no values, and so take no memory.
    """
    made = []

    def create(next_creator: Any, **options: Any) -> tf.Variable:
        with tf.init_scope():
            start = _initial_value(
                options["initial_value"], options.get("shape"), options.get("dtype")
            )
            made.append(_plain_variable(**options | {"initial_value": start}))
        return made[-1]

    with tf.variable_creator_scope(create):
        yield made


def _initial_value(given: Any, shape: Any, dtype: Any) -> Any:
    if dtype and shape is not None and math.prod(n or 1 for n in shape) > _LARGE_VALUES:
        return tf.raw_ops.Empty(shape=shape, dtype=dtype, init=False)
    start = given() if callable(given) else given
    if not tf.is_symbolic_tensor(start):
        return start
    # Older versions of Keras compute it within the graph.
    is_small = start.shape.num_elements() <= _LARGE_VALUES
    return tf.raw_ops.Empty(shape=start.shape, dtype=start.dtype, init=is_small)


def abridged_updates(optimizer_class: Any) -> Patch:
    """Returns a patch that traces an optimizer's arithmetic for the first few weights alone.

    For the others, the trace shows only which gradient goes to which weight.

    Half the time of a large model's trace would go into repeating the same arithmetic.
    """
    plain, count = optimizer_class.update_step, itertools.count()

    def update_step(optimizer: Any, gradient: Any, variable: Any, *more: Any, **named: Any) -> Any:
        if next(count) < _FULL_UPDATES or isinstance(gradient, tf.IndexedSlices):
            return plain(optimizer, gradient, variable, *more, **named)
        return variable.assign(tf.cast(gradient, variable.dtype))

    return in_this_thread(optimizer_class, "update_step", update_step)


@contextmanager
def as_if_without_gpus() -> Iterator[None]:
    """Makes TensorFlow list only CPUs, in this thread.

    Keras chooses other operations where it finds a GPU, and a driver has none.
    """
    with ExitStack() as stack:
        stack.enter_context(_only_cpus_for_convolutions())
        for name in ("list_logical_devices", "list_physical_devices"):
            cpus = getattr(tf.config, name)("CPU")

            def listed(device_type: str | None = None, cpus: list[Any] = cpus) -> list[Any]:
                return cpus if device_type in (None, "CPU") else []

            stack.enter_context(in_this_thread(tf.config, name, listed))
        yield


def _only_cpus_for_convolutions() -> Patch:
    """Tells Keras's convolutions that there are only CPUs, without going through their cache.

    Later versions of Keras cache the answer, and must not keep this pretended one.
    """
    for module in ("keras.src.backend.tensorflow.ops.nn", "keras.src.backend.tensorflow.nn"):
        with suppress(SparkTFError, AttributeError):
            return in_this_thread(private_names.find(f"{module}:"), "_cpu_only", lambda: True)
    return nullcontext()


@contextmanager
def fresh_draws() -> Iterator[None]:
    """Makes random draws ignore their seeds, in this thread.

    It is for a graph that many processes will load, each of which must draw its own numbers.
    """

    def next_seed(generator: Any, *_: Any, **__: Any) -> tf.Tensor:
        seed = tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int64)
        return tf.cast(seed, generator.state.dtype)

    seeds = private_names.find("tensorflow.python.framework:random_seed")
    with (
        in_this_thread(keras.random.SeedGenerator, "next", next_seed),
        in_this_thread(seeds, "get_seed", lambda seed: (None, None)),
    ):
        yield
