"""Which losses and metrics get the whole batch. That follows from their code alone."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import losses, metrics, ops

from sparktf.model.patches.scoring import scoring
from sparktf.training.step import coupling
from sparktf.training.step.dry_run import dry_run
from tests.support import coupling_models
from tests.support.models import dense

Y, P = tf.ones([5, 4]), tf.fill([5, 4], 0.25)
IDS, SCORES = tf.ones([5, 6]), tf.fill([5, 6, 3], 1 / 3)
IMAGE = tf.ones([5, 12, 12, 1])
TABLE = tf.Variable(tf.ones([7, 4]))


def couples(part, y_true=Y, y_pred=P):
    calls = []
    if not isinstance(part, keras.Loss | keras.Metric):
        part = metrics.MeanMetricWrapper(part)
    with dry_run(dense(), training=True):
        with scoring([type(part)], lambda call: calls.append(call) or call()):
            getattr(part, "update_state", part)(y_true, y_pred)
        return coupling.couples_rows(calls[0])


def rows_of(tensor):
    return ops.cast(tf.shape(tensor)[0], "float32")


APART = {
    "mean": lambda y, p: 1 + 2 * ops.mean(ops.abs(y - p)) - ops.mean(p * p) / 3,
    "sum by count": lambda y, p: ops.sum((y - p) ** 2) / rows_of(y),
    "sum by size": lambda y, p: ops.sum(y - p) * (1 / ops.cast(ops.size(y), "float32")),
    "columns": lambda y, p: ops.exp(-p[:, 1]) * (y[..., 0] - p[:, :1000][:, 0]) ** 2 + p[:, 1],
    "by width": lambda y, p: ops.sum(y - p, 1) / tf.cast(tf.shape(y)[1], tf.float32),
    "flattened": lambda y, p: ops.mean(ops.abs(ops.reshape(y, [-1]) - tf.reshape(p, [-1]))),
    "and back": lambda y, p: tf.reshape(tf.reshape(y - p, [-1, 2]) ** 2, tf.shape(y)),
    "transposed": lambda y, p: ops.max(ops.transpose(y) - tf.transpose(p), 0),
    "ranks in a row": lambda y, p: ops.sum(ops.cumsum(ops.sort(p, -1), 1) * ops.flip(y, 1), 1),
    "mixture": lambda y, p: -ops.logsumexp(ops.log_softmax(p) - ops.concatenate([y], 1), -1),
    "weights": lambda y, p: (
        ops.einsum("bi,ki,bi->b", y, TABLE, p) + ops.sum(p @ ops.ones((4, 2)), 1)
    ),
    "looked up": lambda y, p: ops.sum(tf.gather(TABLE, tf.cast(y[:, 0], tf.int32)) * p, 1),
    "picked": lambda y, p: tf.gather(p, tf.cast(y[:, 0], tf.int32), batch_dims=1),
    "ones": lambda y, p: ops.where(y > 0, p, tf.ones(tf.shape(p))) + tf.zeros_like(y),
    "swish": lambda y, p: tf.nn.silu(y - p),
}
MIXING = {
    "root": coupling_models.rmse,
    "f1": coupling_models.f1,
    "sum": lambda y, p: ops.sum(y - p),
    "by count": lambda y, p: (y - p) / rows_of(y),
    "by python count": lambda y, p: (y - p) * (1 / ops.shape(y)[0]),
    "by capped count": lambda y, p: ops.sum(y - p) / ops.minimum(rows_of(y), 1000),
    "known labels": lambda y, p: ops.sum(ops.where(y > -9, p, 0)) / ops.sum(ops.sign(y + 9)),
    "selected": lambda y, p: ops.mean(tf.boolean_mask(p, y > -900)),
    "hardest": lambda y, p: ops.mean(tf.math.top_k((y - p)[:, 0], tf.minimum(8, len(y))).values),
    "first rows": lambda y, p: ops.mean((y - p)[:1000]),
    "last rows": lambda y, p: ops.mean((y - p)[-1000:]),
    "reversed": lambda y, p: y - p[::-1],
    "rolled": lambda y, p: y - ops.roll(p, 1, 0),
    "shifted": lambda y, p: y - ops.concatenate([p[1:], p[:1]]),
    "running": lambda y, p: ops.cumsum(y - p, 0),
    "sorted": lambda y, p: ops.sort(y[:, 0]) - p[:, 0],
    "softmax over rows": lambda y, p: ops.softmax(p, 0) * y,
    "centred": lambda y, p: y - p - ops.mean(p, 0),
    "largest": lambda y, p: ops.max(y - p),
    "pairs": lambda y, p: ops.mean(y[:, :1] - p[:, 0], -1),
    "in-batch": coupling_models.in_batch_losses,
    "summed by einsum": lambda y, p: tf.einsum("ij,kj->i", y, p),
    "scrambled": lambda y, p: y - ops.reshape(ops.transpose(p), (-1, 4)),
    "by position": lambda y, p: (y - p)[:, 0] * tf.cast(tf.range(tf.shape(y)[0]), tf.float32),
    "other rows": lambda y, p: y - tf.gather(p, tf.cast(y[:, 0], tf.int32)),
    "rare branch": lambda y, p: tf.cond(tf.reduce_any(y < -900), lambda: 0 * p, lambda: y - p),
    "rounded mean": lambda y, p: ops.cast(ops.cast(ops.mean(y - p), "int32"), "float32"),
    "numpy": lambda y, p: tf.constant(np.abs(np.asarray(y) - np.asarray(p))),
}


@pytest.mark.parametrize("name", APART)
def test_code_that_keeps_rows_apart_pays_for_no_gather(name):
    assert not couples(APART[name])


@pytest.mark.parametrize("name", MIXING)
def test_code_that_may_mix_rows_gets_the_whole_batch(name):
    assert couples(MIXING[name])


def stock(module, base):
    kinds = {each for each in vars(module).values() if isinstance(each, type)}
    chosen = [each for each in kinds if issubclass(each, base) and "__call__" not in vars(each)]
    chosen = [each for each in chosen if each is not base]
    return sorted(chosen, key=lambda each: each.__name__)


@pytest.mark.parametrize(
    "kind", stock(losses, keras.Loss) + stock(metrics, metrics.MeanMetricWrapper)
)
def test_of_kerass_own_only_those_over_the_batch_do(kind):
    name = kind.__name__
    rows = (IDS, SCORES) if name.startswith(("Sparse", "CategoricalGeneralized")) else (Y, P)
    if name in ("Circle", "CategoricalGeneralizedCrossEntropy"):
        rows = tf.ones([5], tf.int32), P
    if name == "CTC":
        rows = IDS[:, :2], SCORES
    # The hinges turn labels of 0 into -1 only if the whole batch has no others than 0 and 1.
    over_batch = "Circle", "Dice", "Tversky", "Hinge", "SquaredHinge"
    assert couples(kind(), *rows) == (name in over_batch)


def test_losses_of_segmentation_and_language_models_pay_for_no_gather():
    def per_image_dice(y, p):
        overlap = ops.sum(y * p, (1, 2, 3))
        return 1 - ops.mean(2 * overlap / (ops.sum(y + p, (1, 2, 3)) + 1))

    def edges(y, p):
        return ops.mean(ops.abs(tf.image.sobel_edges(y) - tf.image.sobel_edges(p)))

    def masked_by_row(y, p):
        known = ops.cast(y != 0, "float32")
        return ops.sum(losses.sparse_categorical_crossentropy(y, p) * known, 1) / ops.sum(known, 1)

    def picked(y, p):
        return -ops.log(ops.take_along_axis(p, ops.cast(y, "int32")[..., None], -1))

    for loss in (per_image_dice, edges):
        assert not couples(loss, IMAGE, IMAGE)
    for loss in (masked_by_row, picked):
        assert not couples(loss, IDS, SCORES)


class OfScores(metrics.MeanIoU):
    def update_state(self, y_true, y_pred, sample_weight=None):
        return super().update_state(y_true, ops.argmax(y_pred, -1), sample_weight)


class Counted(coupling_models.MeanOfBatches):
    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(ops.sum(ops.abs(y_true - y_pred)))
        self.count.assign_add(ops.cast(ops.shape(y_true)[0], "int64"))


def test_a_metric_gets_the_whole_batch_unless_it_adds_sums_over_rows():
    assert not couples(Counted())
    assert not couples(coupling_models.RightInEachRow(), IDS, SCORES)
    assert not couples(OfScores(3), IDS, SCORES)
    assert couples(coupling_models.MeanOfBatches())


def test_a_models_own_compute_loss_is_judged_likewise():
    def plain(x=None, y=None, y_pred=None):
        return losses.Huber()(y, y_pred) + 0.1 * ops.mean(ops.square(x))

    def in_batch(x=None, y=None, y_pred=None):
        return ops.mean(coupling_models.in_batch_losses(y, y_pred))

    named = {"x": Y, "y": Y, "y_pred": P}
    assert not coupling.computation_couples(plain, (), named)
    assert coupling.computation_couples(in_batch, (), named)
    assert not coupling.computation_couples(lambda x, y, y_pred: plain(x, y, y_pred + P), (), named)
    assert coupling.needs_features(plain, (), named)
    assert not coupling.needs_features(in_batch, (), named)
