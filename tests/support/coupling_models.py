"""Code whose result for a row depends on the other rows, or on random numbers."""

import keras
from keras import layers, ops

import sparktf
from tests.support.custom_models import OwnStep, Subclassed
from tests.support.library import tf


def rmse(y_true, y_pred):
    return ops.sqrt(ops.mean(ops.square(ops.reshape(y_true, ops.shape(y_pred)) - y_pred)))


def mean_error(y_true, y_pred):
    return ops.mean(ops.abs(ops.reshape(y_true, (-1, 1)) - y_pred))


def r_squared(y_true, y_pred):
    y_true = ops.reshape(y_true, ops.shape(y_pred))
    spread = ops.sum(ops.square(y_true - ops.mean(y_true)))
    return 1 - ops.sum(ops.square(y_true - y_pred)) / (spread + 1)


def f1(y_true, y_pred):
    y_true, guess = ops.reshape(y_true, ops.shape(y_pred)), ops.cast(y_pred > 0.5, "float32")
    return 2 * ops.sum(y_true * guess) / (ops.sum(y_true) + ops.sum(guess) + 1e-7)


class MeanOfBatches(keras.Metric):
    def __init__(self, name="batches", **kwargs):
        super().__init__(name=name, **kwargs)
        self.total = self.add_variable((), "zeros")
        self.count = self.add_variable((), "zeros", dtype="int64")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.total.assign_add(rmse(y_true, y_pred))
        self.count.assign_add(1)

    def result(self):
        return self.total / ops.cast(self.count, "float32")


class RightInEachRow(keras.Metric):
    """Ignores weights, as many do."""

    def __init__(self, name="right", **kwargs):
        super().__init__(name=name, **kwargs)
        self.total = self.add_variable((), "zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        right = ops.argmax(y_pred, -1) == ops.cast(y_true, "int32")
        self.total.assign_add(ops.sum(ops.mean(ops.cast(right, "float32"), -1)))

    def result(self):
        return self.total


class Sampling(layers.Layer):
    """One of each of Keras's draws, for each row or for all of them."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seed = keras.random.SeedGenerator(7)

    def call(self, x):
        random, seed, shape = keras.random, self.seed, ops.shape(x)
        draws = [
            random.normal(shape, seed=seed),
            random.normal(shape[1:], seed=seed),
            random.uniform((), seed=seed),
            ops.reshape(random.uniform((shape[0] * shape[1],), -1, 1, seed=seed), shape),
            random.truncated_normal(shape, seed=seed),
            random.randint(shape, 0, 3, seed=seed),
            random.gamma(shape, 2.0, seed=seed),
            random.beta(shape, 2.0, 3.0, seed=seed),
            random.binomial(shape, 2.0, 0.5, seed=seed),
            random.categorical(ops.stop_gradient(x), 1, seed=seed),
        ]
        return x + 0.1 * sum(ops.cast(each, x.dtype) for each in draws)


class Remasked(keras.Model):
    """Gives the output the mask that Keras's recurrent layers may have dropped."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, ids, training=False):
        result = self.inner(ids, training=training)
        result._keras_mask = ops.not_equal(ids, 0)
        return result


def in_batch_losses(queries, candidates):
    scores = tf.matmul(queries, candidates, transpose_b=True)
    return tf.reduce_logsumexp(scores, 1) - tf.linalg.diag_part(scores)


class InBatchMean(Subclassed):
    reduce = staticmethod(tf.reduce_mean)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        return self.reduce(in_batch_losses(y_pred, tf.reshape(y, [-1, 1])))


class InBatchSum(Subclassed):
    """Needs the features, and keeps a metric of its own."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.seen = keras.metrics.Sum("seen")

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        self.seen.update_state(tf.abs(y_pred))
        return 0.1 * tf.reduce_sum(in_batch_losses(y_pred, x[:, :1]))


def error_where_known(y_true, y_pred):
    y_true = ops.reshape(y_true, ops.shape(y_pred))
    known = ops.cast(y_true > -900, "float32")
    return ops.sum(known * ops.square(y_true - y_pred)) / ops.maximum(ops.sum(known), 1)


class CalledDirectly(keras.Loss):
    def __call__(self, y_true, y_pred, sample_weight=None):
        return error_where_known(y_true, y_pred)


def hardest(y_true, y_pred):
    errors = tf.square(tf.reshape(y_true, [-1]) - y_pred[:, 0])
    return tf.reduce_mean(tf.math.top_k(errors, 8).values)


class TwoTowers(Subclassed):
    """Looks its items up inside a loss that compares rows: in a layer, and in a plain weight."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.items = layers.Embedding(7, 1)
        self.items.build(None)
        self.offsets = self.add_weight(shape=(7, 1), initializer="random_normal")

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        ids = tf.cast(tf.reshape(y, [-1]), tf.int32)
        candidates = self.items(ids) + tf.gather(self.offsets, ids)
        return tf.reduce_mean(in_batch_losses(y_pred, candidates))


class Gathers(OwnStep):
    """All that follows the gather sees the whole batch on every worker."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dropout = layers.Dropout(0.3, seed=3)
        self.summed = keras.losses.MeanSquaredError("sum")

    def train_step(self, data):
        x, y = data
        names = sparktf.all_gather(tf.strings.as_string(tf.cast(x[:, 0] * 50, tf.int32)))
        with tf.GradientTape() as tape:
            hidden = self.dropout(sparktf.all_gather(self.hidden(x)), training=True)
            each = in_batch_losses(hidden, hidden) + tf.strings.to_number(names) / 100
            errors = self.summed(sparktf.all_gather(tf.reshape(y, [-1, 1])), self.head(hidden))
            loss = 0.1 * (tf.reduce_sum(each) + errors)
        self.optimizer.apply(tape.gradient(loss, self.trainable_weights), self.trainable_weights)
        self.tracker.update_state(each)
        return {"error": self.tracker.result()}


class GathersFromReplicas(OwnStep):
    def reduce(self, errors):
        return tf.reduce_mean(tf.distribute.get_replica_context().all_gather(errors, 0))


class Penalised(OwnStep):
    """Takes gradients with respect to its inputs in a helper: of a sum, a mean and a sum again."""

    @tf.function
    def slope(self, x, reduce):
        with tf.GradientTape() as tape:
            tape.watch(x)
            target = reduce(self(x))
        return tape.gradient(target, x)

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            slopes = self.slope(x, tf.reduce_sum) + self.slope(x, tf.reduce_mean)
            slopes += self.slope(2 * x, tf.reduce_sum)
            loss = tf.reduce_mean(tf.square(slopes[:, 0] - tf.reshape(y, [-1])))
        weights = self.trainable_weights[:-1]
        self.optimizer.apply(tape.gradient(loss, weights), weights)
        self.tracker.update_state(loss)
        return {"error": self.tracker.result()}


class Centred(layers.Layer):
    supports_masking = True

    def call(self, x):
        return x - ops.mean(x, 0)


class CentredItems(layers.Layer):
    def build(self, shape):
        self.items = layers.Embedding(7, 3)
        self.items.build(shape)

    def call(self, ids):
        return self.items(ids) - ops.mean(ops.tanh(self.items(ids)), 0)


class WithPositions(layers.Layer):
    """Every worker looks up the same positions: in a layer, and in a plain weight."""

    def build(self, shape):
        self.words, self.places = layers.Embedding(7, 3), layers.Embedding(4, 3)
        self.words.build(shape)
        self.places.build(shape)
        self.scales = self.add_weight(shape=(2, 3), initializer="ones")

    def call(self, ids):
        places = ops.arange(ops.shape(ids)[1])
        scales = ops.take(self.scales, places // 2, axis=0)
        return ops.tanh(self.words(ids) + self.places(places)) * scales


class AddsPositions(layers.Layer):
    supports_masking = True

    def build(self, shape):
        self.places = layers.Embedding(9, shape[-1], "random_normal")
        self.places.build(shape)

    def call(self, x):
        return x + self.places(ops.arange(ops.shape(x)[1]))


class OneTable(WithPositions):
    def call(self, ids):
        return ops.tanh(self.words(ids) + self.words(ops.arange(4)))


class InPairs(layers.Layer):
    def call(self, x):
        pairs = ops.reshape(x, (2, ops.shape(x)[0] // 2, 5))
        return ops.reshape(pairs - ops.mean(pairs, 0) / 2, (-1, 5))

    def compute_output_shape(self, shape):
        return shape


class FillsIn(layers.Layer):
    """Only a batch with a missing value shows that it mixes rows."""

    def call(self, x):
        known = ops.cast(x > -900, x.dtype)
        return ops.where(x > -900, x, ops.sum(x * known, 0) / ops.maximum(ops.sum(known, 0), 1))


class ClipsRareValues(layers.Layer):
    def call(self, x):
        return ops.where(ops.abs(x) > 2.5, ops.mean(x, 0), x)


class CentresLargeBatches(layers.Layer):
    def call(self, x):
        return x - ops.cast(ops.shape(x)[0] > 12, x.dtype) * ops.mean(x, 0)


def without_rare_errors(y_true, y_pred):
    errors = ops.square(ops.reshape(y_true, ops.shape(y_pred)) - y_pred)
    kept = ops.cast(errors < 0.5, "float32")
    return ops.sum(errors * kept) / ops.maximum(ops.sum(kept), 1)


def hardest_few(y_true, y_pred):
    errors = tf.square(tf.reshape(y_true, [-1]) - y_pred[:, 0])
    return tf.reduce_mean(tf.math.top_k(errors, tf.minimum(10, tf.size(errors))).values)


class LooksUpInItsLoss(keras.Model):
    """A functional model that also compares each output with an embedding of every label."""

    def __init__(self, *arguments, **named):
        super().__init__(*arguments, **named)
        self.items = layers.Embedding(2, 1, "random_normal")
        self.items.build(None)

    def compute_loss(self, x=None, y=None, y_pred=None, sample_weight=None, training=True):
        candidates = self.items(tf.cast(tf.reshape(y, [-1]), tf.int32))
        in_batch = tf.reduce_mean(in_batch_losses(y_pred, candidates))
        return in_batch + super().compute_loss(x, y, y_pred, sample_weight)


class TracedEarly(Subclassed):
    """Its tf.function is traced while the model is built, long before the step is."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.centred = Centred()

    @tf.function(input_signature=[tf.TensorSpec([None, 5])])
    def encode(self, x):
        return self.centred(x)

    def call(self, x):
        return self.head(self.encode(self.hidden(x)))


class SummedPenalty(layers.Layer):
    def call(self, x):
        self.add_loss(0.01 * ops.sum(ops.square(x)))
        return x


class SamplesFirst(Sampling):
    def call(self, x):
        return x + 0.1 * ops.mean(keras.random.normal((2, *ops.shape(x)), seed=self.seed), 0)


class Shuffled(Sampling):
    def call(self, x):
        return 0.8 * x + 0.2 * keras.random.shuffle(x, seed=self.seed)


class MixesImages(keras.Model):
    """Mixes the labels with the images."""

    def __init__(self, mix):
        super().__init__()
        self.mix = mix
        stack = [layers.Conv2D(2, 3, activation="tanh"), layers.Flatten(), layers.Dense(2)]
        self.network = keras.Sequential([keras.Input((6, 6, 3)), *stack])

    def call(self, x):
        return self.network(x)

    def train_step(self, data):
        mixed = self.mix({"images": data[0], "labels": data[1]}, training=True)
        return super().train_step((mixed["images"], mixed["labels"]))


class NeedsThreeRows(layers.Layer):
    def call(self, x):
        return x + 0 * tf.reduce_sum(tf.math.top_k(x[:, 0], 3).values)
