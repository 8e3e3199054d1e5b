"""However the rows are divided, the merged summaries give the state of Keras's own `adapt`."""

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.adapting import summaries
from sparktf.adapting.choosing import summary_for
from sparktf.backends.tensorflow.adapting import inputs
from sparktf.batches.split import Split
from sparktf.model import adaptable

pytestmark = pytest.mark.timeout(120)


def adapted(layer, values, parts):
    """What the tasks, Spark's sum by key and the last task do."""
    summary = summary_for(layer, "it", tf.constant(values[:1]))
    batches = [tf.constant(each) for each in np.array_split(values, parts) if len(each)]
    pieces = [summary.of_batch([*map(np.asarray, inputs.observed(layer, x))]) for x in batches]
    rows = pa.concat_tables(summary.rows(pieces[at : at + 2]) for at in range(0, len(pieces), 2))
    sums = rows.group_by("key").aggregate([("count", "sum"), ("documents", "sum")])
    sums = sums.select(["key", "count_sum", "documents_sum"]).rename_columns(rows.column_names)
    adaptable.give_state(layer, summary.state(pa.table(each) for each in sums.to_batches(3)))
    return layer


@settings(max_examples=25)
@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([None, -1, 1, (1, 2)]))
def test_means_and_variances(seed, parts, axis):
    values = np.tile(np.random.default_rng(seed).normal(1e4, 2, (6, 3, 2)), (4, 1, 1))
    values, expected = values.astype("float32"), keras.layers.Normalization(axis)
    expected.adapt(values.astype("float64"))
    found = adapted(keras.layers.Normalization(axis), values, parts)
    np.testing.assert_allclose(found.mean, expected.mean, rtol=1e-7)
    np.testing.assert_allclose(found.variance, expected.variance, rtol=1e-6)


@settings(max_examples=30)
@given(
    st.lists(st.sampled_from([-(2**63), -7, -1, 0, 1, 256, 2**40]), min_size=3, max_size=30),
    st.integers(1, 5),
    st.sampled_from([None, 4]),
    st.sampled_from(["int", "tf_idf"]),
    st.sampled_from([keras.layers.IntegerLookup, keras.layers.StringLookup]),
)
def test_vocabularies_and_their_weights(numbers, parts, most, mode, kind):
    values, mask = np.array([5, *numbers])[: (len(numbers) + 1) // 2 * 2].reshape(-1, 2), 0
    if kind is keras.layers.StringLookup:
        values, mask = np.char.replace(values.astype(str), "256", "é\n").astype(object), "0"
    expected, found = (kind(most, mask_token=mask, output_mode=mode) for _ in range(2))
    expected.adapt(tf.constant(values))
    adapted(found, values, parts)
    assert found.get_vocabulary() == expected.get_vocabulary()
    np.testing.assert_allclose(found(values), expected(values), rtol=1e-6)


@pytest.mark.parametrize("parts", [1, 7, 60])
def test_quantiles_are_within_epsilon_on_sorted_and_skewed_values(parts):
    values = np.sort(np.random.default_rng(0).lognormal(0, 3, 200_000)).astype("float32")
    layer = adapted(keras.layers.Discretization(num_bins=10, epsilon=0.01), values, parts)
    ranks = np.searchsorted(values, layer.bin_boundaries) / len(values)
    np.testing.assert_allclose(ranks, np.arange(1, 10) / 10, atol=0.002)


def test_what_cannot_be_learned_is_refused(monkeypatch):
    monkeypatch.setattr(summaries, "MOST_TOKENS", 5)
    layers, many = keras.layers, np.arange(50)
    assert adapted(layers.IntegerLookup(6), many, 3).vocabulary_size() == 6
    for layer, values, message in [
        (layers.IntegerLookup(), many, "more than 5 tokens. Set its max_tokens"),
        (layers.Normalization(None), np.array([1, np.nan]), "gets a NaN"),
        (layers.Discretization(num_bins=2), np.array([1, np.inf]), "gets a NaN"),
        (layers.StringLookup(mask_token=""), np.array([""], object), "no value to learn"),
        (layers.StringLookup(), np.array([b"\xff"], object), "not UTF-8"),
    ]:
        with pytest.raises(SparkTFError, match=message):
            adapted(layer, values, 3)


@given(st.integers(10, 500), st.floats(0.1, 0.9), st.integers(0, 9))
def test_a_pass_takes_the_very_rows_that_training_does(rows, fraction, seed):
    split = Split.of(rows, fraction, seed)
    expected = split.training_rows(np.arange(rows - split.held_out))
    assert np.flatnonzero(split.is_training(np.arange(rows))).tolist() == expected.tolist()
