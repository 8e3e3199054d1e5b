"""Models with large tables, as recommenders' authors write them, in Keras 3 or in tf_keras."""

import numpy as np
import tensorflow as tf

from tests.support.references import Case

ITEMS, WIDTH = 16_400, 8  # just large enough to be lazy

_random = np.random.default_rng(0)
_ids = np.stack([_random.integers(0, 6, 98), _random.integers(0, 40, 98) * 400], 1)
PAIRS = {"features": _ids, "label": (_ids.sum(1) % 3 == 0).astype("float32")}
PAIRS["held"] = np.arange(98) % 8 == 0
HISTORIES = PAIRS | {"features": [_random.integers(1, 60, 1 + at % 5) for at in range(98)]}


def model_of(keras, make, optimizer, shape=(2,), kind=None, **compile):
    inputs = keras.Input(shape, dtype="int64")
    model = (kind or keras.Model)(inputs, make(inputs))
    model.compile(optimizer, "mse", **compile)
    return model


def scorer(keras, optimizer, kind=None, compile=None, **table):
    def make(ids):
        rows = keras.layers.Embedding(ITEMS, WIDTH, name="items", **table)(ids)
        return keras.layers.Dense(1)(keras.layers.Flatten()(rows))

    return model_of(keras, make, optimizer, kind=kind, **compile or {})


def shared_table(keras, optimizer):
    """One table for both ids of a pair, and one of their own for the second."""

    def make(ids):
        shared, own = (keras.layers.Embedding(ITEMS, WIDTH) for _ in range(2))
        second = keras.layers.Add()([shared(ids[:, 1]), own(ids[:, 1])])
        return keras.layers.Dot(1)([shared(ids[:, 0]), second])

    return model_of(keras, make, optimizer)


def pooled_history(keras, optimizer):
    def make(ids):
        rows = keras.layers.Embedding(ITEMS, WIDTH, mask_zero=True)(ids)
        return keras.layers.Dense(1)(keras.layers.GlobalAveragePooling1D()(rows))

    return model_of(keras, make, optimizer, (None,))


def factorization(keras, optimizer):
    """With a weight of its own in place of an Embedding."""

    class Factors(keras.layers.Layer):
        def build(self, shape):
            self.table = self.add_weight(
                name="factors", shape=(ITEMS, WIDTH), initializer="uniform"
            )

        def call(self, ids):
            users, items = (
                tf.nn.embedding_lookup(self.table, ids[:, 0]),
                tf.gather(self.table, ids[:, 1]),
            )
            return tf.reduce_sum(users * items, 1, keepdims=True)

    return model_of(keras, Factors(), optimizer)


def tied(keras, optimizer):
    class Tied(keras.layers.Embedding):
        def call(self, ids):
            scores = tf.matmul(
                tf.reduce_sum(super().call(ids), 1), self.embeddings, transpose_b=True
            )
            return scores[:, :1]

        def compute_output_shape(self, shape):
            return shape[0], 1

    return model_of(keras, Tied(ITEMS, WIDTH), optimizer)


def looking_up_within(keras, optimizer, wrap):
    """`wrap` puts the lookup into a function, a condition or a loop."""

    class Wrapped(keras.layers.Embedding):
        def call(self, ids):
            return wrap(lambda ids: tf.gather(self.embeddings, ids))(ids)

    def make(ids):
        return keras.layers.Dense(1)(keras.layers.Flatten()(Wrapped(ITEMS, WIDTH)(ids)))

    return model_of(keras, make, optimizer)


def own_step(keras, optimizer, decorate=lambda step: step):
    """The table has an optimizer of its own, and the step clips by itself."""

    class TwoOptimizers(keras.Model):
        @decorate
        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(y=data[1], y_pred=self(data[0], training=True))
            weights = self.trainable_weights
            gradients, _ = tf.clip_by_global_norm(tape.gradient(loss, weights), 0.5)
            self.of_table.apply_gradients(zip(gradients[:1], weights[:1], strict=True))
            self.optimizer.apply_gradients(zip(gradients[1:], weights[1:], strict=True))
            self.tracker.update_state(loss)
            return {"mean": self.tracker.result()}

        @property
        def metrics(self):
            return [self.tracker]

    model = scorer(keras, keras.optimizers.SGD(0.1), TwoOptimizers)
    model.of_table, model.tracker = optimizer, keras.metrics.Mean(name="mean")
    return model


def built_by_its_step(keras, optimizer):
    """Two towers with in-batch negatives and no `call`, as in TensorFlow Recommenders."""

    class Towers(keras.Model):
        def __init__(self):
            super().__init__()
            starts = [keras.initializers.RandomNormal(seed=seed) for seed in (1, 2)]
            self.users, self.items = (keras.layers.Embedding(ITEMS, WIDTH, x) for x in starts)
            self.tracker = keras.metrics.Mean(name="mean")

        def compute_loss(self, x, **_):
            scores = tf.matmul(self.users(x[:, 0]), self.items(x[:, 1]), transpose_b=True)
            return -tf.reduce_mean(tf.linalg.diag_part(tf.nn.log_softmax(scores)))

        def train_step(self, data):
            with tf.GradientTape() as tape:
                loss = self.compute_loss(data[0])
            weights = self.trainable_weights
            self.optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))
            self.tracker.update_state(loss)
            return {"mean": self.tracker.result()}

    model = Towers()
    model.compile(optimizer)
    return model


def meddling(keras):
    class Meddling(keras.callbacks.Callback):
        """Changes the rate at each step, and now and then reads, scores with or sets the table."""

        def on_train_batch_begin(self, batch, logs=None):
            self.model.optimizer.learning_rate = 0.01 / (1 + batch % 3)

        def on_train_batch_end(self, batch, logs=None):
            table = self.model.get_layer("items")
            if batch == 2:
                self.seen = float(np.abs(table.get_weights()[0][:6]).sum())
            if batch == 4:
                self.scored = float(self.model.predict_on_batch(PAIRS["features"]).mean())
            if batch == 6:
                table.set_weights([np.clip(table.get_weights()[0], -0.06, 0.06)])

        def on_epoch_end(self, epoch, logs=None):
            logs.update(seen=self.seen, scored=self.scored)

    return Meddling()


def on_pairs(model, **more):
    return Case(model, **{"rows": PAIRS} | more)
