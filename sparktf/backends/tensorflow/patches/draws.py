"""Replaces TensorFlow's random functions. All of Keras's draws pass through the stateless ones."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import Replacement, replacing_in_step
from sparktf.model.private_names import find

_NAMES = "uniform", "normal", "truncated_normal", "gamma", "binomial", "categorical"
PLAIN = {name: getattr(tf.random, f"stateless_{name}") for name in _NAMES}

_stateful = find("tensorflow.python.ops:gen_random_ops")
_seeds = find("tensorflow.python.framework:random_seed")


@contextmanager
def stateless_draws(**replacements: Replacement) -> Iterator[None]:
    """Replaces `tf.random`'s stateless functions, given by their names less "stateless_".

    Dropout takes its numbers from `uniform`.
    """

    def dropout(x: Any, rate: Any, seed: Any, rng_alg: Any = None, noise_shape: Any = None) -> Any:
        sampler = partial(_unnamed(replacements["uniform"]), seed=seed)
        return tf.nn.experimental.general_dropout(x, rate, sampler, noise_shape)

    with ExitStack() as stack:
        for api in (tf, tf.compat.v2):  # tf_keras imports the second, whose modules are its own
            for name, replacement in replacements.items():
                patch = replacing_in_step(api.random, f"stateless_{name}", _unnamed(replacement))
                stack.enter_context(patch)
            stack.enter_context(
                replacing_in_step(api.nn.experimental, "stateless_dropout", _unnamed(dropout))
            )
        yield


def _unnamed(replacement: Replacement) -> Replacement:
    def draw(*arguments: Any, name: Any = None, alg: Any = None, **named: Any) -> Any:
        if not arguments:
            arguments = (named.pop("shape" if "shape" in named else "logits"),)
        return replacement(*arguments, **named)

    return draw


@contextmanager
def stateful_draws(next_seed: Callable[[int | None], tf.Tensor]) -> Iterator[None]:
    """Makes stateless draws of those of `tf.random`, `tf.image.random_*` and `tf.nn.dropout`.

    Their own state lies in a kernel, where it can be neither divided nor saved. `next_seed` gets
    the `seed` that the user gave.
    """
    given, plain = None, _seeds.get_seed

    def get_seed(seed: int | None) -> Any:
        nonlocal given
        given = seed
        return plain(seed)

    def seeded(draw: Replacement) -> Replacement:
        def call(*arguments: Any, seed: Any, seed2: Any, name: Any = None, **named: Any) -> Any:
            return draw(next_seed(given), *arguments, **named)

        return call

    with ExitStack() as stack:
        stack.enter_context(replacing_in_step(_seeds, "get_seed", get_seed))
        for name, draw in _AS_STATELESS.items():
            stack.enter_context(replacing_in_step(_stateful, name, seeded(draw)))
        yield


def _by_name(name: str) -> Replacement:
    def draw(seed: Any, shape: Any, dtype: Any) -> tf.Tensor:
        return getattr(tf.random, f"stateless_{name}")(shape, seed, dtype=dtype)

    return draw


def _integers(seed: Any, shape: Any, minval: Any, maxval: Any) -> tf.Tensor:
    return tf.random.stateless_uniform(shape, seed, minval, maxval, minval.dtype)


def _shuffled(seed: Any, value: Any) -> tf.Tensor:
    keys = tf.random.stateless_uniform(tf.shape(value)[:1], seed, dtype=tf.float64)
    return tf.gather(value, tf.argsort(keys))


def _categorical(seed: Any, logits: Any, num_samples: Any, output_dtype: Any) -> tf.Tensor:
    return tf.random.stateless_categorical(logits, num_samples, seed, output_dtype or tf.int64)


def _gamma(seed: Any, shape: Any, alpha: Any) -> tf.Tensor:
    return tf.random.stateless_gamma(_for_each(shape, alpha), seed, alpha, dtype=alpha.dtype)


def _poisson(seed: Any, shape: Any, rate: Any, dtype: Any) -> tf.Tensor:
    return tf.random.stateless_poisson(_for_each(shape, rate), seed, rate, dtype)


def _for_each(shape: Any, parameter: Any) -> tf.Tensor:
    """Returns the full shape of a draw: `shape`, and then the parameter's shape.

    A stateful function draws `shape` for each entry of its parameter.
    """
    return tf.concat([tf.cast(shape, tf.int32), tf.shape(parameter)], 0)


_AS_STATELESS: dict[str, Replacement] = {
    "random_uniform": _by_name("uniform"),
    "random_standard_normal": _by_name("normal"),
    "truncated_normal": _by_name("truncated_normal"),
    "random_uniform_int": _integers,
    "random_shuffle": _shuffled,
    "multinomial": _categorical,
    "random_gamma": _gamma,
    "random_poisson_v2": _poisson,
}
