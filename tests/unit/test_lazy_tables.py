"""A lazy table gets the weights and the state that Keras's update of the whole table gives."""

import re
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import optimizers

from sparktf.backends.tensorflow.lazy import table, tables
from sparktf.backends.tensorflow.lazy.tables import LazyTables
from sparktf.backends.tensorflow.patches import tables as patches

ROWS, WIDTH, IDS_IN_A_STEP = 13, 3, 4


@pytest.fixture(autouse=True, scope="module")
def _small_tables_count_as_large():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tables, "SMALLEST_VALUES", ROWS * WIDTH)
        yield


class Trainer:
    """Pulls the rows of a table towards targets, for many steps in one call."""

    def __init__(self, optimizer, is_lazy, dtype="float32", also=lambda table: None):
        keras.utils.set_random_seed(0)
        self.layer = keras.layers.Embedding(ROWS, WIDTH, dtype=dtype)
        self.model = keras.Sequential([keras.Input((), dtype="int64"), self.layer])
        self.model.compile(optimizer)
        optimizer.build(self.model.weights)
        self._also, self._dtype, self.tables = also, dtype, LazyTables(self.model)
        traced = self.tables.traced(self._trace, self._step) if is_lazy else self._trace(self._step)
        self.graph, self._one = traced.graph, traced.function
        self._many = tf.function(self._loop, autograph=False, reduce_retracing=True)

    def train(self, ids, targets):
        while len(ids):
            count = self.tables.admit(len(ids))
            self._many(ids[:count], targets[:count].astype(self._dtype))
            ids, targets = ids[count:], targets[count:]

    @property
    def state(self):
        self.tables.catch_up()
        found = [*self.model.weights, *self.model.optimizer.variables]
        return [each.numpy() for each in found if each.shape == (ROWS, WIDTH)]

    def _step(self, data):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(self.layer(data[0]) - data[1])) / 8
            loss = self.model.optimizer.scale_loss(loss)
        self.model.optimizer.apply(tape.gradient(loss, self.model.weights), self.model.weights)
        return self._also(self.model.weights[0])

    def _trace(self, step):
        specs = tf.TensorSpec([None], tf.int64), tf.TensorSpec([None, WIDTH], self._dtype)
        function = tf.function(step, autograph=False).get_concrete_function(specs)
        return SimpleNamespace(graph=function.graph, function=function)

    def _loop(self, ids, targets):
        def body(at):
            self._one((ids[at], targets[at]))
            return [at + 1]

        tf.while_loop(lambda at: at < tf.shape(ids)[0], body, [0], parallel_iterations=1)


def batches(steps, seed=0):
    """Some ids come at most steps, some twice in one, some once in thousands, and one never."""
    random = np.random.default_rng(seed)
    chances = np.logspace(0, -4, ROWS - 1)
    ids = random.choice(ROWS - 1, (steps, IDS_IN_A_STEP), p=chances / chances.sum())
    ids[0], ids[-2] = [ROWS - 2, ROWS - 2, ROWS - 3, 0], [ROWS - 2, 0, ROWS - 4, ROWS - 2]
    return ids, random.normal(size=(steps, IDS_IN_A_STEP, WIDTH))


def assert_same_state(ours, plain, tolerance):
    for found, expected in zip(ours.state, plain.state, strict=True):
        scale = np.abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * scale)


KINDS = {
    "Adam": (optimizers.Adam, {}),
    "AdamW": (optimizers.AdamW, {"beta_2": 0.95, "weight_decay": 0.1}),
    "amsgrad": (optimizers.Adam, {"amsgrad": True, "epsilon": 1e-2}),
    "RMSprop": (optimizers.RMSprop, {}),
    "centered": (optimizers.RMSprop, {"centered": True, "momentum": 0.8, "epsilon": 0.5}),
    "SGD": (optimizers.SGD, {"momentum": 0.9}),
    "nesterov": (optimizers.SGD, {"momentum": 0.95, "nesterov": True}),
    "Adagrad": (optimizers.Adagrad, {"weight_decay": 0.1}),
}
CLIPPING = [{}, {"clipnorm": 0.5}, {"global_clipnorm": 0.5}, {"clipvalue": 0.2}]
runs = {
    "options": st.tuples(st.sampled_from([{}, {"weight_decay": 0.3}]), st.sampled_from(CLIPPING)),
    "rate": st.sampled_from(["constant", "schedule", "callback"]),
    "steps": st.integers(2000, 3000),
    "seed": st.integers(0, 99),
}


def compare(kind, options, rate, steps, seed, dtype="float32", tolerance=2e-5):
    def trained(is_lazy):
        make, given_options = KINDS[kind]
        schedule = optimizers.schedules.CosineDecayRestarts(0.003, 300)
        start = schedule if rate == "schedule" else 0.003
        optimizer = make(start, **given_options | options[0] | options[1])
        trainer = Trainer(optimizer, is_lazy, dtype)
        cuts = np.sort(np.random.default_rng(seed).integers(0, steps, 6))
        parts = (np.split(each, cuts) for each in batches(steps, seed))
        for at, part in enumerate(zip(*parts, strict=True)):
            if rate == "callback":
                optimizer.learning_rate = [0.003, 0.0, 0.0001][at % 3]
            trainer.train(*part)
        return trainer

    ours = trained(True)
    assert ours.tables.steps_behind
    assert_same_state(ours, trained(False), tolerance)


@pytest.mark.parametrize(
    ("kind", "options", "rate"),
    [
        ("Adam", ({}, {}), "callback"),
        ("AdamW", ({}, {"global_clipnorm": 0.5}), "schedule"),
        ("RMSprop", ({}, {"clipvalue": 0.2}), "constant"),
        ("nesterov", ({"weight_decay": 0.3}, {"clipnorm": 0.5}), "callback"),
    ],
)
def test_the_state_is_keras_own_after_gaps_of_thousands_of_steps(kind, options, rate):
    compare(kind, options, rate, steps=2500, seed=0)


@pytest.mark.full
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=5)
@given(**runs)
def test_so_it_is_with_any_options(kind, options, rate, steps, seed):
    compare(kind, options, rate, steps, seed)


def test_in_float64_no_error_of_the_method_shows_and_a_full_history_is_emptied(monkeypatch):
    for module in (table, tables):
        monkeypatch.setattr(module, "MOST_STEPS_BEHIND", 400)

    compare("Adam", ({"weight_decay": 0.25}, {}), "callback", 1000, 1, "float64", 1e-7)


@pytest.mark.parametrize("clipping", CLIPPING[2:], ids=str)
def test_no_operation_computes_a_whole_table(clipping):
    optimizer = optimizers.LossScaleOptimizer(optimizers.AdamW(**clipping))
    graph = Trainer(optimizer, is_lazy=True).graph

    bodies = [each for op in graph.get_operations() for each in tables.readers.bodies_of(op)]
    operations = [op for each in (graph, *bodies) for op in each.get_operations()]
    large = {op.type for op in operations for x in op.outputs if x.shape[:1] == [ROWS]}
    assert large == {"ReadVariableOp"}


def in_a_function(table):
    return tf.function(lambda: tf.reduce_sum(table))()


def in_a_loop(table):
    return tf.while_loop(lambda x: x < 1, lambda x: [x + 1 + tf.reduce_max(table)], [0.0])


@pytest.mark.parametrize(
    ("also", "reason"),
    [
        (tf.reduce_sum, "uses all of it.* in Sum"),
        (in_a_function, "uses all of it"),
        (in_a_loop, "uses all of it"),
        (tf.convert_to_tensor, "uses all of it"),
        (lambda table: tf.gather(table, [0], axis=1), "uses all of it"),
        (lambda table: table.value.scatter_nd_update([[0, 0]], [0.0]), "uses all of it"),
        (lambda table: tf.gather(table, [0]), "after it has updated"),
        (lambda table: tf.py_function(table.numpy, [], tf.float32), "calls Python"),
    ],
)
def test_a_step_that_could_see_a_row_that_is_behind_gets_keras_update(also, reason):
    trainer = Trainer(optimizers.Adam(), is_lazy=True, also=also)

    (note,) = trainer.tables.notes
    assert re.search(reason, note)
    assert not [op for op in trainer.graph.get_operations() if table.SCOPE in op.name]


def test_a_keras_with_other_arithmetic_gets_its_own_update(monkeypatch):
    plain = optimizers.Adam.update_step
    monkeypatch.setattr(
        optimizers.Adam, "update_step", lambda self, g, v, rate: plain(self, g, v, rate * 1.01)
    )

    (note,) = Trainer(optimizers.Adam(), is_lazy=True).tables.notes
    assert "other arithmetic" in note


def test_rows_catch_up_for_code_that_uses_them_and_for_no_other():
    ours, plain = (Trainer(optimizers.Adam(0.01), is_lazy) for is_lazy in (True, False))
    traced_early = {
        each: tf.function(lambda x=each: x.layer(tf.range(ROWS))) for each in (ours, plain)
    }
    uses = [
        lambda trainer: trainer.model.get_weights()[0],
        lambda trainer: traced_early[trainer](),
        lambda trainer: trainer.model.optimizer.variables[-1].numpy(),
        lambda trainer: tf.add_n([trainer.model.weights[0].value] * 2),
        lambda trainer: trainer.model.weights[0].assign(np.ones((ROWS, WIDTH))) is None,
    ]
    traced_early[ours]()

    for use in uses:
        for trainer in (ours, plain):
            trainer.train(*batches(20))
        with ours.tables.catching_up_on_use():
            ours.model.optimizer.learning_rate = ours.model.optimizer.learning_rate.numpy()
            assert ours.tables.steps_behind == 20
            np.testing.assert_allclose(use(ours), use(plain), atol=1e-6)
    assert_same_state(ours, plain, 1e-5)


def test_rows_catch_up_for_every_hook_if_uses_cannot_be_seen(monkeypatch):
    monkeypatch.setattr(patches, "sees_every_use", lambda: False)
    trainer = Trainer(optimizers.Adam(), is_lazy=True)
    trainer.train(*batches(5))

    with trainer.tables.catching_up_on_use():
        assert trainer.tables.steps_behind == 0


def test_a_backlog_can_be_taken_up_by_a_fit_whose_table_is_not_lazy():
    ours, other = (Trainer(optimizers.AdamW(0.01), is_lazy) for is_lazy in (True, False))
    ours.train(*batches(50))

    other.model.set_weights(ours.model.get_weights())
    other.model.optimizer.set_weights([each.numpy() for each in ours.model.optimizer.variables])
    other.tables.take_backlog(ours.tables.backlog())

    assert_same_state(other, ours, 0)
