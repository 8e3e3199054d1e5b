"""Long tables of time series, and their windows as plain loops cut them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from tests.support.library import SGD, keras, layers
from tests.support.models import assert_same_weights, quiet


def sales(lengths=(23, 4, 31, 17), seed=0):
    """Sorted by `store` and `day`. The third series lacks a day."""
    random, count = np.random.default_rng(seed), sum(lengths)
    days = [np.arange(length) + 3 * number for number, length in enumerate(lengths)]
    if len(days) > 2:
        days[2][14:] += 1
    table = pd.DataFrame(random.normal(size=(count, 2)).astype("f"), columns=["sales", "price"])
    return table.assign(
        store=np.repeat([f"store {number:02}" for number in range(len(lengths))], lengths),
        day=np.concatenate(days),
        item=random.integers(1, 6, count),
        weather=random.choice(["fog", "rain", "sun"], count),
        weight=random.uniform(0.1, 3, count).astype("f"),
    )


def spans(table, rows, by=("store",), order="day", every=None, stride=1):
    """The labels in the table's index of each run of so many rows of one series."""
    found = []
    for _, series in table.groupby(list(by)) if by else [(None, table)]:
        series = series.sort_values(order)
        times, stretches = list(series[order]), []
        for at, label in enumerate(series.index):
            if at == 0 or (every is not None and times[at - 1] + every != times[at]):
                stretches.append([])
            stretches[-1].append(label)
        for each in stretches:
            found += [each[at : at + rows] for at in range(0, len(each) - rows + 1, stride)]
    return np.array(found, int).reshape(-1, rows)


@dataclass
class Cut:
    """Windows: for each, the rows of its inputs and those of its labels."""

    table: pd.DataFrame
    past: np.ndarray
    future: np.ndarray

    @classmethod
    def of(cls, table, length, horizon=1, **window):
        rows = spans(table, length + horizon, **window)
        return cls(table, rows[:, :length], rows[:, length:])

    def __len__(self):
        return len(self.past)

    def __getitem__(self, chosen):
        return Cut(self.table, self.past[chosen], self.future[chosen])

    def x(self, *columns):
        return self._values(self.past, columns)

    def y(self, *columns):
        return self._values(self.future, columns)

    def split(self, is_held):
        """For training and for validation, given which rows of the table are held out."""
        held = np.asarray(is_held)[self.future]
        return self[~held.any(axis=1)], self[held.all(axis=1)]

    def _values(self, rows, columns):
        parts = [np.array(self.table[name].tolist())[rows] for name in columns]
        return parts[0] if len(parts) == 1 else np.stack(parts, axis=-1)


def last_of_each_series(table, fraction, by="store", order="day"):
    groups = table.groupby(by)[order]
    return groups.rank(ascending=False) <= (groups.transform("size") * fraction).round()


def forecaster(length=5, columns=2, horizon=3, first=(), **compile):
    keras.utils.set_random_seed(1)
    parts = [keras.Input((length, columns)), *first, layers.Flatten(), layers.Dense(horizon)]
    model = keras.Sequential(parts)
    model.compile(SGD(0.05), "mse", **compile)
    return model


def fit_in_keras(model, batch, training, validation=None, orders=None, **options):
    """The weights and the history. `batch` makes (x, y) of a `Cut`; `orders` has one per epoch."""

    def arrays(cut):
        def taken(x):  # `fit` takes text only as a tensor
            return keras.ops.convert_to_tensor(x.tolist(), "string") if x.dtype.kind == "U" else x

        return keras.tree.map_structure(taken, batch(cut))

    history, given = {}, validation and arrays(validation)
    for order in orders or [slice(None)] * 2:
        data = dict(zip(["x", "y", "sample_weight"], arrays(training[order]), strict=False))
        fit = model.fit(
            **data, batch_size=8, validation_data=given, shuffle=False, verbose=0, **options
        )
        for name, values in fit.history.items():
            history[name] = history.get(name, []) + values
    return model.get_weights(), history


BOTH = ["sales", "price"]
WINDOW = {"by": ["store"], "order": "day", "length": 5, "horizon": 3}
TABLE = sales()


def long_frame(spark, table=TABLE):
    """In no order, with each row's label in the table's index as `row`."""
    shuffled = table.assign(row=table.index).sample(frac=1, random_state=0)
    return spark.createDataFrame(shuffled.to_dict("records"))


def estimator(model=None, window=WINDOW, **params):
    options = {"feature_cols": BOTH, "label_cols": ["sales"], "batch_size": 8, "epochs": 2}
    return quiet(model or forecaster(), window=window, **options | params)


def batch(cut):
    return cut.x(*BOTH), cut.y("sales")


def assert_fitted_as(model, weights, history):
    assert_same_weights(model.keras_model.get_weights(), weights)
    assert model.history == {name: pytest.approx(each, 1e-5) for name, each in history.items()}


def forecasts_of(scored, name="prediction"):
    rows = scored.select("row", name).collect()
    assert len(rows) == len(dict(rows))
    return dict(rows)


def by_hand(network, table=TABLE, **window):
    rows = spans(table, 5, **window)
    windows = table[BOTH].to_numpy("f")[rows]
    pairs = zip(rows[:, -1], keras.ops.convert_to_numpy(network(windows)), strict=True)
    return dict.fromkeys(table.index) | {
        row: pytest.approx(each.tolist(), abs=1e-5)
        for row, each in pairs
        if np.isfinite(each).all()
    }
