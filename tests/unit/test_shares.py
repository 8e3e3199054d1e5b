"""A share's gathers and random numbers, with threads or one process for the workers."""

from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

import sparktf
from sparktf.backends.tensorflow import philox
from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.backends.tensorflow.step.draws import Draws
from sparktf.backends.tensorflow.step.gathering import gathering_with
from sparktf.backends.tensorflow.step.share import Share
from sparktf.batches.order import boundary
from tests.support.fake_workers import on_fake_workers


def share_of(collectives, total):
    """And the rows that it holds, which are a filler if it has none."""
    start, end = (boundary(total, collectives.rank + each, collectives.size) for each in (0, 1))
    share = Share(collectives)
    share.set_rows(*tf.constant([end - start, max(end - start, 1), total], tf.int64))
    return share, slice(start, end) if end > start else slice(1)


@pytest.mark.parametrize("total", [2, 7])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "bool", "string"])
def test_a_gather_gives_the_batch(total, dtype):
    texts = [[b"", b"\xff\x00" * row] for row in range(total)]
    numbers = tf.reshape(tf.range(2 * total), [-1, 2])
    batch = tf.constant(texts) if dtype == "string" else tf.cast(numbers, dtype)

    def work(collectives):
        share, rows = share_of(collectives, total)
        return share.gather(batch[rows]).numpy().tolist()

    assert on_fake_workers(3, work, TensorCollectives) == [batch.numpy().tolist()] * 3


@pytest.mark.parametrize("total", [2, 7])
def test_ragged_rows_are_gathered_and_each_worker_gets_its_own_back(total):
    batch = tf.ragged.range(tf.range(total))

    def work(collectives):
        share, rows = share_of(collectives, total)
        gathered = share.gather(batch[rows])
        assert not share.has_rows or share.own_rows(gathered).to_list() == batch[rows].to_list()
        return gathered.to_list()

    assert on_fake_workers(3, work, TensorCollectives) == [batch.to_list()] * 3


def test_a_gather_pads_to_the_longest_and_returns_each_rows_gradient():
    def work(collectives):
        share, _ = share_of(collectives, 2)
        own = tf.ones([1, collectives.rank + 1])
        with tf.GradientTape() as tape:
            tape.watch(own)
            gathered = share.gather(own)
            loss = gathered * [[1.0], [10.0]] * float(share.has_rows)
        return gathered.numpy().tolist(), tape.gradient(loss, own).numpy().tolist()

    batch = [[1, 0], [1, 1]]
    assert on_fake_workers(3, work, TensorCollectives) == [
        (batch, [[2]]),
        (batch, [[20, 20]]),
        (batch, [[0, 0, 0]]),
    ]


def test_all_gather_is_the_identity_in_plain_keras_and_refuses_what_has_no_rows():
    rows = tf.ones([2, 3])
    assert sparktf.all_gather(rows) is rows
    with gathering_with(tf.identity):
        for wrong, message in [(1.0, "Gather before reducing"), (tf.ragged.range([1]), "dense")]:
            with pytest.raises(sparktf.SparkTFError, match=message):
                sparktf.all_gather(wrong)


@settings(max_examples=30)
@given(
    st.tuples(*[st.integers(-(2**31), 2**31 - 1)] * 2),
    st.integers(0, 50),
    st.integers(0, 50),
    st.sampled_from([tf.bfloat16, tf.float16, tf.float32, tf.float64]),
)
def test_a_stretch_is_that_of_tensorflows_draw(seed, first, count, dtype):
    seed, shape = tf.constant(seed), tf.constant([count], tf.int64)
    uniform = tf.random.stateless_uniform([100], seed, dtype=dtype)[first : first + count]
    assert philox.uniform(seed, first, shape, dtype).numpy().tobytes() == uniform.numpy().tobytes()
    normal = tf.random.stateless_normal([100], seed, dtype=dtype)[first : first + count]
    found = philox.normal(seed, first, shape, dtype)
    tolerance = 1e-5 if dtype.size > 2 else 2e-2
    np.testing.assert_allclose(np.float64(found), np.float64(normal), tolerance, tolerance)


def test_dropout_costs_a_share_and_not_the_batch():
    """The batch would have 2 * 10**12 numbers."""
    share, rows = share_of(SimpleNamespace(rank=10**8, size=10**9), 10**9)
    with Draws(share).in_force():
        kept = keras.random.dropout(tf.ones([1, 2000]), 0.5, seed=1)
    assert rows.stop - rows.start == 1
    assert 900 < np.count_nonzero(kept) < 1100
