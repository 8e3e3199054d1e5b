"""Models and callbacks that keep or read state besides the weights, for either backend."""

import itertools
import random

import numpy as np

from tests.support.library import SGD, keras, layers
from tests.support.models import dense, table
from tests.support.references import Case

ops = keras.ops
ROWS = table(26)
VALIDATED = table(38) | {"held": np.arange(38) >= 26}


class WarmsUp(keras.Layer):
    """Keeps a counter, a flag and two generators in Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.is_first = 0, True
        self.generators = np.random.default_rng(0), random.Random(0)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x, training=False):
        if not training:
            return x
        self.calls += 1
        factor = self.calls / 4 + self.is_first + sum(each.random() for each in self.generators)
        self.is_first = False
        return x * (factor / 3)


class OwnStep(keras.Sequential):
    """An override makes the workers try a step first, on either backend."""

    def train_step(self, data):
        return super().train_step(data)


def warming_up():
    model = OwnStep([keras.Input((4,)), layers.Dense(3), WarmsUp(), layers.Dense(1)])
    model.compile(SGD(0.05), "mse", run_eagerly=True)
    return model


class CentresLater(keras.Layer):
    is_on = False

    def call(self, x):
        return x - ops.mean(x, 0) if self.is_on else x


class SwitchesOn(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        self.model.layers[0].is_on = True


class SmoothedCount(keras.Metric):
    """Starts above zero, and has a variable that no step changes."""

    def __init__(self):
        super().__init__(name="count")
        self.total = self.add_weight((), "ones")
        self.factor = self.add_weight((), keras.initializers.Constant(2))

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(ops.sum(ops.abs(y_pred)))

    def result(self):
        return self.total * self.factor

    def reset_state(self):
        self.total.assign(1.0)


class ReadsMetrics(keras.callbacks.Callback):
    def on_train_batch_end(self, batch, logs):
        self.model.optimizer.learning_rate = 0.1 / (1 + logs["root_mean_squared_error"])

    def on_test_batch_end(self, batch, logs):
        self.last_count = logs["count"]

    def on_epoch_end(self, epoch, logs):
        logs["read"] = float(self.model.get_metrics_result()["count"])
        logs["last count"] = float(self.last_count)


class UsesTheModel(keras.callbacks.Callback):
    """Keras's own methods reset and update the metrics that the fit logs."""

    batch = ROWS["features"][:9], ROWS["label"][:9]

    def on_train_batch_end(self, batch, logs):
        if batch == 1:
            self.model.evaluate(*self.batch, verbose=0)

    def on_epoch_end(self, epoch, logs):
        self.model.train_on_batch(*self.batch)


def with_metrics():
    return dense(metrics=[SmoothedCount(), keras.metrics.RootMeanSquaredError()])


def overflowing():
    """The first steps overflow for the whole batch, though not for a third of it."""
    stack = [layers.Dense(n, dtype="mixed_float16", bias_regularizer="l2") for n in (4, 1)]
    model = keras.Sequential([keras.Input((4,)), *stack, layers.Activation(None, dtype="float32")])
    model.compile(keras.optimizers.LossScaleOptimizer(SGD(0.02)), "mse")
    return model


def after_each_epoch(act):
    class Acts(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            act(self.model)

    return lambda _: [Acts()]


class Averages(keras.callbacks.Callback):
    """Keeps a variable, masks by layer, and a dict that it shares with a function."""

    def __init__(self, shared):
        super().__init__()
        self.shared, self.masks = shared, {}

    def on_train_begin(self, logs):
        self.average = keras.Variable(self.model.get_weights()[0])

    def on_epoch_end(self, epoch, logs):
        self.average.assign((self.average + self.model.weights[0]) / 2)
        self.shared["rate"] /= 2
        for layer in self.model.layers:
            layer.kernel.assign(layer.kernel * self.masks.get(layer, 1))
            self.masks[layer] = (np.abs(layer.get_weights()[0]) > 0.3 + epoch).astype("float32")

    def on_train_end(self, logs):
        self.model.weights[0].assign(self.average)


def remembering(_):
    shared, calls = {"rate": 0.1}, 0

    def schedule(epoch):
        nonlocal calls
        calls += 1
        return shared["rate"] / calls

    return [Averages(shared), keras.callbacks.LearningRateScheduler(schedule)]


class KeepsCollections(keras.Layer):
    def __init__(self):
        super().__init__()
        self.counts, self.seen, self.mean = {"steps": 0}, [], np.zeros(())
        self.factors = itertools.cycle([1.0, 0.5, 0.2, 0.8])

    def compute_output_shape(self, shape):
        return shape

    def call(self, x, training=False):
        if not training:
            return x
        self.counts["steps"] += 1
        self.seen = [*self.seen, next(self.factors)]
        self.mean += 0.1
        return x * float(self.counts["steps"] / 6 + np.mean(self.seen) - self.mean)


def with_collections():
    model = OwnStep([keras.Input((4,)), layers.Dense(3), KeepsCollections(), layers.Dense(1)])
    model.compile(SGD(0.05, momentum=0.9), "mse", run_eagerly=True)
    return model


def change_settings(model):
    model.optimizer.momentum, model.layers[0].trainable = 0.5, False


class StopsEarly(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs):
        self.model.stop_training = epoch == 1

    def on_test_batch_end(self, batch, logs):
        self.model.stop_evaluating = True


class Samples(keras.callbacks.Callback):
    def on_epoch_end(self, epoch, logs):
        logs["spread"] = float(ops.std(self.model(ROWS["features"], training=True)))


# These have a state to lose at a checkpoint.
RESUMED = {
    "state in Python": Case(warming_up, ROWS, undivided=True),
    "mixing that a callback switches on": Case(
        lambda: dense(CentresLater(), run_eagerly=True),
        ROWS,
        callbacks=lambda _: [SwitchesOn()],
        undivided=True,
    ),
    "a callback reads the metrics": Case(
        with_metrics, VALIDATED, {"validation_col": "held"}, callbacks=lambda _: [ReadsMetrics()]
    ),
    "callbacks with variables and closures": Case(dense, ROWS, callbacks=remembering),
    "collections, and settings that change": Case(
        with_collections, ROWS, callbacks=after_each_epoch(change_settings), undivided=True
    ),
}
CASES = RESUMED | {
    "a callback stops both passes": Case(
        dense,
        VALIDATED,
        {"validation_col": "held", "batch_size": 8},
        callbacks=lambda _: [StopsEarly()],
    ),
    "a callback draws dropout": Case(
        lambda: dense(layers.Dropout(0.3)), ROWS, callbacks=lambda _: [Samples()]
    ),
    "a callback evaluates and trains": Case(dense, ROWS, callbacks=lambda _: [UsesTheModel()]),
    "float16 overflows": Case(
        overflowing, ROWS | {"label": ROWS["label"] + 3}, {"batch_size": 13}, tolerance=2e-3
    ),
}
