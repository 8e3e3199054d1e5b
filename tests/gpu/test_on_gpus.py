"""For a machine with NVIDIA GPUs: `make test-gpu`. This process and its references use the CPU."""

import os
import subprocess

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from tests.support.models import assert_same_weights, column, dense, frame_of, quiet, table

pytestmark = pytest.mark.gpu

TOLERANCE = 5e-3  # recent GPUs multiply in TensorFloat-32
IDS = np.random.default_rng(0).integers(1, 9, (48, 5))
LABELS = table(48)["label"]


def nvidia_smi(*arguments):
    return subprocess.check_output(["nvidia-smi", *arguments], text=True).splitlines()


@pytest.fixture(scope="module")
def spark(sessions):
    """Each transform gets a new Python worker, which is free to choose its device."""
    tf.config.set_visible_devices([], "GPU")
    return sessions.get("local[2]", {"spark.python.worker.reuse": "false"})


@pytest.fixture(params=[1, 2], ids=["one GPU", "two GPUs"])
def workers(request):
    if request.param == 2 and len(nvidia_smi("--list-gpus")) < 2:
        pytest.skip("NCCL needs a second GPU")
    return request.param


def recurrent(masks):
    keras.utils.set_random_seed(1)
    parts = [layers.Embedding(9, 4, mask_zero=masks), layers.LSTM(3), layers.Dense(1)]
    model = keras.Sequential([keras.Input((5,), dtype="int64"), *parts])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    return model


CASES = {
    "dense": (dense, table(48)["features"]),
    "cuDNN": (lambda: recurrent(False), IDS),
    "empty rows": (lambda: recurrent(True), IDS * (np.arange(48) % 7 > 0)[:, None]),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fit_equals_that_on_a_cpu_and_scores_on_both(spark, workers, name):
    build, x = CASES[name]
    frame, reference = frame_of(spark, {"features": x, "label": LABELS}), build()
    model = quiet(build(), batch_size=8, num_workers=workers, use_gpu=True).fit(frame)

    reference.fit(x, LABELS, 8, shuffle=False, verbose=0)
    assert_same_weights(model.keras_model.get_weights(), reference.get_weights(), TOLERANCE)
    loss = reference.evaluate(x, LABELS, verbose=0)
    assert model.evaluate(frame)["loss"] == pytest.approx(loss, rel=TOLERANCE)
    for use_gpu in (True, False):
        scored = model.setParams(use_gpu=use_gpu).transform(frame)
        np.testing.assert_allclose(column(scored, "prediction"), reference(x)[:, 0], atol=TOLERANCE)
    assert str(os.getpid()) not in nvidia_smi("--query-compute-apps=pid", "--format=csv,noheader")
