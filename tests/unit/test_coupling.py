"""Which parts of a step get the whole batch. That follows from their code alone."""

import keras
import pytest
import tensorflow as tf
from keras import layers, losses, metrics, ops

import sparktf
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step.needs import Examination
from sparktf.training.undividable import UndividableError
from tests.support import coupling_models

ONE_WORKER = "one worker"
TABLE = tf.Variable(tf.ones([7, 4]))
IDS, SCORES, IMAGE = (6,), (6, 3), (12, 12, 3)


def spec(shape, dtype="float32"):
    return tf.TensorSpec([None, *shape], dtype)


def judged(model, data, preprocess=None, columns=None):
    """The names of the parts that get the whole batch."""
    batches = BatchSpecs({"train_step": data, "preprocess": columns})
    examination = Examination(model, preprocess, batches, True, exact=True, is_divided=True)
    try:
        return [each.strip("'") for each in examination.needs(None).coupled]
    except UndividableError as error:
        print(error)
        return ONE_WORKER


def model_of(*stack, shape=(4,), dtype="float32", loss=None, kind=keras.Model, **compile):
    x = inputs = keras.Input(shape, dtype=dtype)
    for layer in stack:
        x = layer(x)
    model = kind(inputs, x, name="model")
    model.compile("sgd", loss or (lambda y, p: ops.mean(p, tuple(range(1, p.ndim)))), **compile)
    return model


def couples(part, y_true=(4,), y_pred=(4,)):
    given = {"metrics": [part]} if isinstance(part, keras.Metric) else {"loss": part}
    model = model_of(layers.Dense(y_pred[-1]), shape=y_pred, **given)
    found = judged(model, (spec(y_pred), spec(y_true)))
    assert found != ONE_WORKER and "model" not in found
    return bool(found)


def layers_judged(*stack, shape=(4,), dtype="float32"):
    model = model_of(*stack, layers.Dense(1), shape=shape, dtype=dtype)
    return judged(model, (spec(shape, dtype), spec([1])))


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
    "hardest": lambda y, p: ops.mean(
        tf.math.top_k((y - p)[:, 0], tf.minimum(8, tf.shape(y)[0])).values
    ),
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
    rows = (IDS, SCORES) if name.startswith(("Sparse", "CategoricalGeneralized")) else ()
    if name in ("Circle", "CategoricalGeneralizedCrossEntropy"):
        rows = (), (4,)
    if name == "CTC":
        rows = (2,), SCORES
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


class Own(layers.Layer):
    def __init__(self, function, name="own", **more):
        super().__init__(name=name)
        self.function, self.seed = function, keras.random.SeedGenerator(1)
        self.state = self.add_weight(shape=(4,), trainable=False)
        vars(self).update(more)

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        return self.function(self, x)


def with_loss(reduce):
    return lambda layer, x: [layer.add_loss(reduce(x * x)), x][1]


def looped(layer, x):
    return tf.while_loop(lambda at, _: at < 3, lambda at, x: (at + 1, ops.tanh(x)), (0, x))[1]


@tf.function
def halved_if_asked(x, wish):
    if wish > 0:
        x = x / 2
    return x


LAYERS_APART = {
    "loop": looped,
    "tf.function": lambda layer, x: halved_if_asked(x, layer.state[0]),
    "coin": lambda layer, x: tf.cond(tf.random.uniform([]) > 0.5, lambda: -x, lambda: x),
    "mean as a loss": with_loss(ops.mean),
    "noise": lambda layer, x: x + keras.random.normal(ops.shape(x), seed=layer.seed),
    "shared noise": lambda layer, x: x + keras.random.normal((4,), seed=layer.seed),
    "tf.random": lambda layer, x: tf.nn.dropout(x + tf.random.normal(tf.shape(x)), 0.1),
    "counter": lambda layer, x: [layer.state.assign_add(ops.ones(4)), x][1],
    "all_gather": lambda layer, x: x - ops.mean(sparktf.all_gather(x), 0),
    "check": lambda layer, x: [tf.debugging.assert_less(ops.max(x), 1e9), x][1],
}
LAYERS_MIXING = {
    "centred": lambda layer, x: x - ops.mean(x, 0),
    "only for rare values": lambda layer, x: ops.where(x < -900, ops.mean(x, 0), x),
    "only for large batches": lambda layer, x: x * ops.where(rows_of(x) > 4096, 0.5, 1.0),
    "sum as a loss": with_loss(ops.sum),
    "shuffled": lambda layer, x: keras.random.shuffle(x, seed=layer.seed),
    "tf.random.shuffle": lambda layer, x: x + tf.random.shuffle(x),
    "state from rows": lambda layer, x: [layer.state.assign(ops.mean(x, 0)), x][1],
    "samples first": lambda layer, x: keras.random.normal((2, *ops.shape(x)), seed=layer.seed)[0],
    "another generator": lambda layer, x: x + layer.generator.normal(tf.shape(x)),
    "loop over rows": lambda layer, x: tf.scan(lambda before, row: before + row, x),
    "python": lambda layer, x: tf.ensure_shape(tf.numpy_function(abs, [x], x.dtype), x.shape),
}


@pytest.mark.parametrize("name", LAYERS_APART | LAYERS_MIXING)
def test_a_layer_gets_the_whole_batch_only_if_it_may_mix_rows(name):
    function = (LAYERS_APART | LAYERS_MIXING)[name]
    layer = Own(function, generator=tf.random.Generator.from_seed(1))
    assert layers_judged(layers.Dense(4), layer) == (["own"] if name in LAYERS_MIXING else [])


def test_the_smallest_part_that_can_take_the_whole_batch_gets_it():
    inner = Own(LAYERS_MIXING["centred"], "inner")
    outer = Own(lambda layer, x: layer.inner(layer.dense(x)), "outer")
    outer.inner, outer.dense = inner, layers.Dense(4)
    assert layers_judged(outer) == ["inner"]

    def sideways(layer, x):
        return ops.transpose(layer.inner(ops.transpose(x)))

    outer = Own(sideways, "outer")
    outer.inner = Own(lambda layer, x: x - ops.mean(x, 1, keepdims=True), "inner")
    assert layers_judged(outer) == ["outer"]


def test_a_custom_gradient_that_mixes_rows_is_left_to_one_worker():
    def judged_with(gradient):
        function = tf.custom_gradient(lambda x: (tf.identity(x), gradient))
        return layers_judged(Own(lambda layer, x: function(x)))

    assert judged_with(lambda upstream: tf.clip_by_value(-upstream, -1, 1)) == []
    assert judged_with(lambda upstream: upstream / tf.norm(upstream)) == ONE_WORKER


def test_rows_that_pass_through_an_attribute_are_followed():
    def keeps(layer, x):
        layer.kept = x
        return x

    first = Own(keeps, "first")
    second = Own(lambda layer, x: x - ops.mean(first.kept, 0), "second")
    assert layers_judged(first, second) == ["model"]


class Cell(layers.Layer):
    state_size = 4

    def __init__(self, function):
        super().__init__()
        self.function = function

    def call(self, x, states):
        state = self.function(x + states[0])
        return state, [state]


def test_a_recurrent_layer_is_judged_by_its_cell():
    for function, names in ((ops.tanh, []), (lambda x: ops.softmax(x, 0), ["rnn"])):
        assert layers_judged(layers.RNN(Cell(function), name="rnn"), shape=(None, 4)) == names


STOCK = {
    (None,): lambda: [
        layers.Embedding(9, 4, mask_zero=True),
        layers.SpatialDropout1D(0.1),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True, recurrent_dropout=0.1)),
        layers.TimeDistributed(layers.Dense(4)),
        layers.GRU(3),
    ],
    IMAGE: lambda: [
        *(layers.RandomFlip(), layers.RandomRotation(0.1), layers.RandomZoom(0.1)),
        *(layers.RandomTranslation(0.1, 0.1), layers.RandomContrast(0.1), layers.RandomCrop(8, 8)),
        *(layers.RandomBrightness(0.1), layers.Resizing(8, 8), layers.SeparableConv2D(4, 1)),
        *(layers.Conv2D(4, 2, dilation_rate=2), layers.Conv2DTranspose(4, 2), layers.PReLU()),
        *(layers.GroupNormalization(2), layers.UpSampling2D(), layers.MaxPooling2D()),
        *(layers.BatchNormalization(), layers.Flatten(), layers.UnitNormalization()),
    ],
}


@pytest.mark.parametrize("shape", STOCK)
def test_kerass_everyday_layers_pay_for_no_gather(shape):
    assert layers_judged(*STOCK[shape](), shape=shape) == []


def test_nor_does_a_model_of_raw_text():
    words = layers.TextVectorization(vocabulary=["a", "b"])
    stack = [words, layers.Embedding(4, 4, mask_zero=True), Own(lambda layer, x: ops.tanh(x))]
    assert layers_judged(*stack, layers.GlobalMaxPooling1D(), shape=(), dtype="string") == []


@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_kerass_layers_that_mix_rows_get_the_whole_batch(name):
    assert layers_judged(getattr(layers, name)(name="mix"), shape=IMAGE) == ["mix"]


def test_so_do_those_that_are_told_to_work_along_the_rows():
    assert layers_judged(layers.Softmax(axis=0, name="along")) == ["along"]
    assert layers_judged(layers.Dense(4, lambda x: x / ops.max(x), name="dense")) == ["dense"]


def test_a_models_own_compute_loss_is_judged_likewise():
    def judged_with(compute):
        model = model_of(layers.Dense(4))
        model.compute_loss = lambda x, y, y_pred, sample_weight, training: compute(x, y, y_pred)
        return judged(model, (spec([4]), spec([4])))

    def in_batch(x, y, y_pred):
        return ops.mean(coupling_models.in_batch_losses(y, y_pred))

    assert judged_with(lambda x, y, p: losses.Huber()(y, p) + 0.1 * ops.mean(x * x)) == []
    assert judged_with(in_batch) == ["compute_loss"]


def stepping(loss, logs=lambda model: model.tracker.result()):
    class Stepping(keras.Model):
        def train_step(self, x):
            with tf.GradientTape() as tape:
                value = loss(self, x)
            self.optimizer.apply(tape.gradient(value, self.weights), self.weights)
            self.tracker.update_state(value)
            return {"loss": logs(self)}

    model = model_of(layers.Dense(4), kind=Stepping)
    model.tracker = metrics.Mean()
    return judged(model, spec([4]))


def test_a_train_step_that_mixes_rows_itself_is_left_to_one_worker():
    def real_and_fake(model, x):
        rows = ops.shape(x)[0]
        labels = ops.concatenate([ops.ones((rows, 4)), ops.zeros((rows, 4))])
        return losses.BinaryCrossentropy(True)(labels, model(ops.concatenate([x, -x])))

    assert stepping(real_and_fake) == []
    assert stepping(lambda model, x: ops.sum(model(x))) == ONE_WORKER
    assert stepping(lambda model, x: ops.mean(model(x) @ ops.transpose(x))) == ONE_WORKER
    assert stepping(lambda model, x: ops.mean(model(x)) * float(ops.mean(x))) == ONE_WORKER
    assert stepping(real_and_fake, lambda model: ops.exp(model.tracker.result())) == ONE_WORKER


def test_preprocess_gets_the_whole_batch_only_if_it_is_seen_to_mix_rows():
    def parsed(columns):
        numbers = tf.strings.to_number(tf.strings.split(columns["text"]))
        pictures = tf.map_fn(tf.io.decode_jpeg, columns["text"], fn_output_signature=tf.uint8)
        brightness = tf.cast(tf.reduce_max(pictures, [1, 2, 3]), tf.float32)
        return numbers.to_tensor(shape=[None, 4]) + columns["list"].to_tensor(shape=[None, 4]), (
            tf.ensure_shape(brightness, columns["text"].shape)[:, None]
        )

    def flipped(columns, training=False):
        return tf.image.random_flip_left_right(tf.reshape(parsed(columns)[0], [-1, 2, 2, 1]))

    def mixed(columns, training=False):
        return parsed(columns)[0] + tf.random.shuffle(parsed(columns)[0])

    columns = {"text": spec([], "string"), "list": tf.RaggedTensorSpec([None, None], tf.float32)}
    data = spec([4]), spec([4])
    found = [judged(model_of(layers.Dense(4)), data, f, columns) for f in (parsed, flipped, mixed)]
    assert found == [[], [], ["preprocess"]]
