"""Changes that users make to a model object, and that its config does not show.

Each takes a compiled model, and may return callbacks that belong to the change.
"""

import types
from functools import partial

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from tests.support.references import Case

STRENGTH = 0.0  # `module_global` sets it for a while


class Pinball(keras.Loss):
    """Keeps its argument under another name, and has no get_config."""

    def __init__(self, quantile=0.5):
        super().__init__()
        self.q = quantile
        self.extra = keras.Variable(0.0, trainable=False)

    def call(self, true, predicted):
        miss = ops.reshape(true, ops.shape(predicted)) - predicted
        errors = ops.maximum(self.q * miss, (self.q - 1) * miss) + self.extra * miss * miss
        return ops.mean(errors, axis=-1)


class Shrinks(keras.Regularizer):
    def __init__(self):
        self.factor = tf.Variable(0.0, trainable=False)

    def __call__(self, weight):
        return self.factor * ops.sum(ops.square(weight))


class PullsToOne(keras.Regularizer):
    def __call__(self, weight):
        return STRENGTH * ops.sum(ops.square(weight - 1))


class Ramp(keras.callbacks.Callback):
    def __init__(self, owner, name):
        super().__init__()
        self.owner, self.name = owner, name

    def on_epoch_begin(self, epoch, logs=None):
        getattr(self.owner, self.name).assign(0.1 + 0.4 * epoch)


def _head(model):
    return getattr(model, "inner", model).layers[-1]


def _compile_with(model, loss):
    model.compile(model.optimizer, loss)


def renamed_argument(model):
    _compile_with(model, Pinball(0.9))


def steered_loss(model):
    _compile_with(model, loss := Pinball())
    return [Ramp(loss, "extra")]


def steered_regularizer(model):
    _head(model).kernel.regularizer = regularizer = Shrinks()
    return [Ramp(regularizer, "factor")]


def late_constraint(model):
    _head(model).kernel.constraint = keras.constraints.NonNeg()


def frozen_weight(model):
    _head(model).bias.trainable = False


def other_activation(model):
    _head(model).activation = partial(lambda x, slope: ops.sigmoid(slope * x), slope=3)


def assigned_call(model):
    head = _head(model)
    plain = type(head).call
    head.call = types.MethodType(lambda self, x, **_: 0.1 + 0.8 * plain(self, x), head)


def assigned_train_step(model):
    plain = type(model).train_step

    def with_decay(self, batch):
        logs = plain(self, batch)
        _head(self).kernel.assign(0.9 * _head(self).kernel)
        return logs

    model.train_step = types.MethodType(with_decay, model)


def step_counter(model):
    """Keras 3 lists no tf.Variable among a model's weights."""
    plain, model.count = model.train_step, tf.Variable(0.0, trainable=False)

    def with_fading_decay(batch):
        logs = plain(batch)
        _head(model).kernel.assign(_head(model).kernel * (1 - 0.5 / model.count.assign_add(1)))
        return logs

    model.train_step = with_fading_decay


def optimizer_attribute(model):
    model.optimizer.weight_decay = 0.5


def module_global(model):
    _head(model).bias.regularizer = PullsToOne()


MUTATIONS = {
    each.__name__: each
    for each in (
        renamed_argument,
        steered_loss,
        steered_regularizer,
        late_constraint,
        frozen_weight,
        other_activation,
        assigned_call,
        assigned_train_step,
        step_counter,
        optimizer_attribute,
        module_global,
    )
}


def mutated(case, names):
    """The case with these changes made to its model, and to its reference."""
    callbacks = {}

    def changing(make):
        def make_changed():
            model = make()
            callbacks[id(model)] = [x for name in names for x in MUTATIONS[name](model) or ()]
            return model

        return make_changed

    reference = case.reference and changing(case.reference)
    changes = {"model": changing(case.model), "reference": reference}
    return Case(**vars(case) | changes | {"callbacks": lambda model: callbacks[id(model)]})


def some_names(seed):
    """One to three, of which the first goes through all kinds in turn."""
    random, names = np.random.default_rng([seed, 3]), list(MUTATIONS)
    more = random.choice(names, random.integers(3), replace=False).tolist()
    return sorted({names[seed % len(names)], *more}, key=names.index)
