"""What is built on a transport, between workers that are threads."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from sparktf import SparkTFError
from sparktf.backends.tensorflow.collectives.failures import recognising_cluster_failures
from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.backends.tensorflow.step import compilation
from sparktf.backends.tensorflow.step.gradient_buffers import GradientBuffers
from sparktf.cluster.addresses import PortTakenError
from sparktf.cluster.protocol import PeerLostError
from sparktf.training.replica import Replica
from tests.support.fake_workers import on_fake_workers


@pytest.mark.parametrize("size", [1, 2, 5])
def test_python_values_reach_every_worker(size):
    odd_bits = np.array([-0.0, np.nan, 1e-45], "float32")

    def work(workers):
        own = odd_bits if workers.rank == 0 else np.ones(3, "float32")
        return (
            workers.gather_objects("x" * 100 * workers.rank),
            [each.tolist() for each in workers.sum_arrays([1, [workers.rank, 0.5]])],
            [workers.any(workers.rank == size - 1), workers.any(False)],
            workers.broadcast(own).tobytes(),
        )

    texts = ["x" * 100 * rank for rank in range(size)]
    sums = [size, [sum(range(size)), size / 2]]
    assert on_fake_workers(size, work) == [(texts, sums, [True, False], odd_bits.tobytes())] * size


def test_the_gradient_of_a_sum_is_a_sum():
    def work(workers):
        x = tf.constant(1.0)
        with tf.GradientTape() as tape:
            tape.watch(x)
            target = workers.sum(x) * (workers.rank + 1)
        return float(tape.gradient(target, x))

    assert on_fake_workers(3, work, TensorCollectives) == [6] * 3


def test_dense_and_sparse_gradients_are_summed_without_a_worker_that_has_no_rows():
    variables = [tf.zeros([2, 3]), tf.zeros([9, 2]), tf.zeros([4])]

    def work(workers):
        count, has_rows = workers.rank + 1, tf.constant(workers.rank != 1)
        rows = tf.IndexedSlices(tf.fill([count, 2], float(count)), tf.range(count), [9, 2])
        gradients = [tf.fill([2, 3], float(count)), rows, None]
        exchange = GradientBuffers(workers, gradients, variables)
        return exchange.unpack(exchange.send(exchange.pack(gradients, has_rows), has_rows))

    for dense, sparse, unconnected in on_fake_workers(3, work, TensorCollectives):
        np.testing.assert_array_equal(dense, np.full((2, 3), 4))
        assert sparse.indices.numpy().tolist() == [0, 0, 1, 2]
        assert sparse.values.numpy()[:, 1].tolist() == [1, 3, 3, 3]
        assert unconnected is None


def test_replicas_start_alike_forgive_rounding_and_refuse_more():
    models = [keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)]) for _ in range(3)]
    first = models[0].get_weights()[0]

    def work(workers):
        model = models[workers.rank]
        replica, kernel = Replica(model, workers, exact=True), model.weights[0]
        replica.align()
        kernel.assign(kernel * (1 + 1e-6 * workers.rank))
        replica.check_agreement()
        np.testing.assert_array_equal(kernel.numpy(), first)
        kernel.assign(kernel * (1 + workers.rank))
        with pytest.raises(SparkTFError, match="The workers disagree on"):
            replica.check_agreement()

    assert on_fake_workers(3, work) == [None] * 3


def test_workers_on_unlike_processors_agree_on_xla(monkeypatch):
    answers = [False, True, False, False, False]
    monkeypatch.setattr(compilation, "uses_onednn", answers.pop)

    assert on_fake_workers(1, compilation.overlap_beats_xla) == [False]
    assert on_fake_workers(2, compilation.overlap_beats_xla) == [False] * 2
    assert on_fake_workers(3, compilation.overlap_beats_xla) == [True] * 3


def test_a_failing_worker_is_lost_to_its_peers():
    def work(workers):
        return {}["typo"] if workers.rank == 1 else workers.any(False)

    assert list(map(type, on_fake_workers(3, work))) == [PeerLostError, KeyError, PeerLostError]


@pytest.mark.parametrize(
    ("kind", "message", "workers", "seen_as"),
    [
        (tf.errors.UnknownError, "Could not start gRPC server", 1, PortTakenError),
        (tf.errors.UnknownError, "a py_function raised", 2, tf.errors.UnknownError),
        (tf.errors.UnavailableError, "Collective ops is aborted", 2, PeerLostError),
        (tf.errors.AbortedError, "/job:chief/replica:0 has restarted", 2, PeerLostError),
        (tf.errors.UnavailableError, "Collective ops is aborted", 1, tf.errors.UnavailableError),
        (tf.errors.UnavailableError, "the bucket is away", 2, tf.errors.UnavailableError),
    ],
)
def test_only_the_clusters_failures_are_relaunched(kind, message, workers, seen_as):
    with pytest.raises(seen_as, match=message), recognising_cluster_failures(workers):
        raise kind(None, None, message)
