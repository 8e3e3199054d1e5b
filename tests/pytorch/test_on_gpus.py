"""For a machine with an NVIDIA GPU, which two workers share. It starts no Spark and no JVM."""

import keras
import numpy as np
import pytest

from sparktf import KerasModel
from sparktf.backends.torch.keras_internals import keras_device
from sparktf.backends.torch.scoring.loaded import Loaded
from sparktf.model.saved import files
from tests.pytorch.cases import MODULES, SHARED
from tests.support.models import dense, table
from tests.support.references import assert_trained_as

pytestmark = pytest.mark.gpu
TOLERANCE = 5e-3  # recent GPUs multiply in TensorFloat-32
CASES = MODULES | {name: SHARED[name] for name in ("plain", "batch norm", "embedding")}


def test_keras_uses_the_gpu():
    assert keras_device().type == "cuda"


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("name", CASES)
def test_workers_train_the_model_of_one_process(ranks, name, workers):
    case = CASES[name]
    assert_trained_as(case.on(ranks, workers, machines="aa"), *case.in_keras(), TOLERANCE)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision(ranks, policy):
    case = SHARED["plain"]
    keras.config.set_dtype_policy(policy)
    try:
        assert_trained_as(case.on(ranks, 2, machines="aa"), *case.in_keras(), 5e-2)
    finally:
        keras.config.set_dtype_policy("float32")


def test_the_scorer():
    network, rows = dense(), table(1000)["features"]
    trained = KerasModel(model=network, feature_cols=["features"])._trained()
    folder = trained.directory / files.TORCH_MODEL
    (found,) = Loaded(folder, trained.signature, device=str(keras_device())).predict([rows])
    np.testing.assert_allclose(found, network.predict(rows, verbose=0), atol=TOLERANCE)
