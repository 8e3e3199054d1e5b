"""A model and its rows, and what Keras makes of them in one process."""

import re
from dataclasses import dataclass, field

import numpy as np

from tests.support.library import IS_TORCH, SGD, keras, tf
from tests.support.models import assert_same_weights, quiet, table

ROWS = table(101)
# With three workers, the last batch of 12 leaves one of them without a row.
SHORT = table(98)


@dataclass
class Case:
    model: object  # a function that gives a model, or a `build` function
    rows: dict = field(default_factory=lambda: ROWS)
    params: dict = field(default_factory=dict)
    tolerance: float = 1e-5
    reference: object = None  # another model for one process
    reference_rows: dict = field(default_factory=dict)  # columns that it gets in another form
    weighs_positions: bool = False  # whether that one gets a weight of 1 for each label
    callbacks: object = None  # a function that gives those of a model
    coupled: tuple = ()  # the names of all that should get the whole batch
    undivided: bool = False  # whether only one worker should train it

    @property
    def options(self):
        return {"batch_size": 12, "epochs": 2} | self.params

    def estimator(self, **more):
        keras.utils.set_random_seed(1)
        is_build = self.model.__code__.co_varnames[:1] == ("config",)
        model = self.model if is_build else self.model()
        callbacks = {"callbacks": self.callbacks(model)} if self.callbacks else {}
        return quiet(model, **self.options | callbacks | more)

    def on(self, ranks, workers, **options):
        return ranks.fit(self.estimator(), self.rows, workers, **options)

    def in_keras(self):
        """The weights and the history. Sequences are padded to the longest of their batch."""
        keras.utils.set_random_seed(1)
        model = self.reference() if self.reference else self.estimator().getOrDefault("model")
        if not isinstance(model, keras.Model):
            keras.utils.set_random_seed(0)  # as on the workers
            model = model({})
        elif IS_TORCH:  # whose unseeded dropout follows the fit's seed
            keras.utils.set_random_seed(0)
            model.jit_compile = False  # as in sparktf
        held = self.rows.get(self.params.get("validation_col"), np.zeros(self._count, bool))
        history = model.fit(
            self._batches(np.flatnonzero(~held)),
            validation_data=self._batches(np.flatnonzero(held)) if held.any() else None,
            class_weight=self.params.get("class_weight"),
            epochs=self.options["epochs"],
            callbacks=self.callbacks and self.callbacks(model),
            shuffle=False,
            verbose=0,
        )
        return model.get_weights(), history.history

    @property
    def _count(self):
        return len(self.rows["features"])

    def _batches(self, numbers):
        size = self.options["batch_size"]
        batches = [self._batch(numbers[at : at + size]) for at in range(0, len(numbers), size)]
        if IS_TORCH:
            return _Listed(batches)
        varies = isinstance(self.rows["features"], list)

        def spec(array):
            shape = [None, None, *array.shape[2:]] if varies else [None, *array.shape[1:]]
            dtype = tf.string if array.dtype == object else array.dtype
            return tf.TensorSpec(shape[: array.ndim], dtype)

        signature = tf.nest.map_structure(spec, batches[0])
        dataset = tf.data.Dataset.from_generator(lambda: batches, output_signature=signature)
        return dataset.apply(tf.data.experimental.assert_cardinality(len(batches)))

    def _batch(self, numbers):
        rows = self.rows | self.reference_rows
        data = {name: _padded(values, numbers) for name, values in rows.items()}
        labels = tuple(data[each] for each in self.params.get("label_cols", ["label"]))
        if not labels:
            return data["features"]
        weights = [data[self.params["weight_col"]]] if "weight_col" in self.params else []
        if self.weighs_positions:
            weights = [np.ones(labels[0].shape[:2], "float32")]
        return data["features"], labels[0] if len(labels) == 1 else labels, *weights


class _Listed(getattr(keras.utils, "PyDataset", object)):
    def __init__(self, batches):
        super().__init__()
        self._batches = batches

    def __len__(self):
        return len(self._batches)

    def __getitem__(self, at):
        return self._batches[at]


def _padded(values, numbers):
    if not isinstance(values, list):
        return values[numbers]
    rows = [values[each] for each in numbers]
    return keras.utils.pad_sequences(rows, padding="post", dtype=rows[0].dtype)


def functional(make, shape=(4,), dtype="float32", optimizer=None, loss="mse", **compile):
    keras.utils.set_random_seed(1)
    inputs = keras.Input(shape, dtype=dtype)
    model = keras.Model(inputs, make(inputs))
    model.compile(optimizer or SGD(0.1), loss, **compile)
    return model


def assert_trained_as(outcome, weights, history, tolerance=1e-5):
    assert not outcome.error, outcome.error
    assert_same_weights(outcome.weights[0], weights, tolerance)
    assert outcome.histories[0].keys() == history.keys()
    for metric, values in history.items():
        found = outcome.histories[0][metric]
        np.testing.assert_allclose(found, values, tolerance, tolerance, err_msg=metric)
    for others, logged in zip(outcome.weights[1:], outcome.histories[1:], strict=True):
        assert_same_weights(others, outcome.weights[0], 0)
        assert logged == outcome.histories[0]


def assert_divided_as_stated(outcome, case, workers):
    """A gather that is not needed gives the right model too, so only this would show it."""
    assert bool(outcome.undivided) == (case.undivided and workers > 1), outcome.undivided
    if workers > 1 and not case.undivided:
        names = re.findall(r"[\w.]+", outcome.coupled.partition(":")[2].split(". ")[0].rstrip("."))
        assert {re.sub(r"_\d+$", "", each) for each in names} == set(case.coupled)
