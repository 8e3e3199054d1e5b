"""Models with code of their own, of the kinds that Keras's guides teach."""

from tests.support.library import IS_TORCH, keras, layers, tf


def update(optimizer, gradients, weights):
    optimizer.apply_gradients(zip(gradients, weights, strict=True))


class Subclassed(keras.Model):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        start = keras.initializers.GlorotUniform
        self.hidden = layers.Dense(5, "tanh", kernel_initializer=start(seed=1))
        self.head = layers.Dense(1, kernel_initializer=start(seed=2))

    def call(self, x):
        return self.head(self.hidden(x))


class OwnStep(Subclassed):
    """Clips its gradients itself, which must happen after they are summed."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.tracker = keras.metrics.Mean("tracked")

    def reduce(self, errors):
        return tf.reduce_mean(errors)

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            loss = self.reduce(tf.square(self(x)[:, 0] - tf.reshape(y, [-1])))
        gradients = tape.gradient(loss, self.trainable_weights)
        update(self.optimizer, tf.clip_by_global_norm(gradients, 0.3)[0], self.trainable_weights)
        self.tracker.update_state(loss)
        return {"error": self.tracker.result()}


class HiddenSum(OwnStep):
    def reduce(self, errors):
        return tf.reduce_sum(errors)


class Gan(keras.Model):
    """Its noise comes from the rows, so that there is one right result. With a gradient penalty."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        keras.utils.set_random_seed(3)
        self.generator = keras.Sequential([keras.Input((2,)), layers.Dense(2, "tanh")])
        self.critic = keras.Sequential(
            [keras.Input((2,)), layers.Dense(4, "tanh"), layers.Dense(1)]
        )
        self.trackers = [keras.metrics.Mean("d_loss"), keras.metrics.Mean("g_loss")]
        if IS_TORCH:  # as in Keras's guide, or its fit() asks for a call()
            self.built = True

    def compile(self, critic_optimizer, generator_optimizer):
        super().compile()
        self.critic_optimizer, self.generator_optimizer = critic_optimizer, generator_optimizer

    def train_step(self, rows):
        rows = rows[0] if isinstance(rows, list) else rows  # as Keras passes a PyDataset's on
        real, noise = rows[:, :2], rows[:, 2:]
        with tf.GradientTape() as tape:
            with tf.GradientTape() as inner:
                inner.watch(real)
                scores = self.critic(real)
            penalty = tf.reduce_mean(tf.square(inner.gradient(scores, real)))
            d_loss = tf.reduce_mean(self.critic(self.generator(noise)) - scores) + penalty
        weights = self.critic.trainable_weights
        update(self.critic_optimizer, tape.gradient(d_loss, weights), weights)
        with tf.GradientTape() as tape:
            g_loss = -tf.reduce_mean(self.critic(self.generator(noise)))
        weights = self.generator.trainable_weights
        update(self.generator_optimizer, tape.gradient(g_loss, weights), weights)
        for tracker, loss in zip(self.trackers, (d_loss, g_loss), strict=True):
            tracker.update_state(loss)
        return {tracker.name: tracker.result() for tracker in self.trackers}


class Shifted(layers.Layer):
    def build(self, shape):
        self.shift = self.add_weight(name="shift", shape=shape[1:], initializer="ones")

    def call(self, x):
        return x + self.shift


class RemembersRows(layers.Layer):
    """Keeps state that depends on the rows it sees."""

    def build(self, shape):
        self.last = self.add_weight(shape=(), initializer="zeros", trainable=False, name="last")

    def call(self, x, training=False):
        if training:
            self.last.assign(tf.reduce_mean(x))
        return x


class WorstError(keras.metrics.Metric):
    def __init__(self, name="worst", **kwargs):
        super().__init__(name=name, **kwargs)
        self.worst = self.add_weight(name="worst", shape=(), initializer="zeros")

    def update_state(self, y_true, y_pred, sample_weight=None):
        errors = tf.abs(tf.reshape(y_true, tf.shape(y_pred)) - y_pred)
        self.worst.assign(tf.maximum(self.worst, tf.reduce_max(errors)))

    def result(self):
        return tf.identity(self.worst)  # Keras would read the variable only after validation


def compiled(kind, loss="mse"):
    def build(config):
        model = kind()
        model.compile(keras.optimizers.SGD(0.1), loss)
        return model

    return build


def gan(config):
    model = Gan()
    model.compile(keras.optimizers.SGD(0.1), keras.optimizers.SGD(0.05, momentum=0.5))
    return model
