"""What sparktf does about GPUs, with a TensorFlow that only claims to have one."""

import os
import subprocess
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from sparktf import KerasModel
from sparktf.backends.tensorflow import gpus
from sparktf.backends.tensorflow.worker import assembly
from sparktf.cluster import nccl


def recurrent(masks=False, **options):
    parts = [
        layers.Embedding(5, 3, mask_zero=masks),
        layers.GRU(2, return_sequences=True, **options),
    ]
    return keras.Sequential([keras.Input((3,)), *parts, layers.Bidirectional(layers.LSTM(2))])


def uses_cudnn(model):
    traced = tf.function(model, autograph=False).get_concrete_function(tf.TensorSpec([None, 3]))
    return "Cudnn" in str(traced.graph.as_graph_def())


@pytest.fixture
def claimed_gpu(monkeypatch):
    """Keras asks this when it traces a recurrent layer."""
    monkeypatch.setattr(tf.config, "list_logical_devices", lambda kind=None: ["GPU"])


def test_a_model_that_is_saved_beside_a_gpu_scores_without(claimed_gpu, monkeypatch, tmp_path):
    network, x = recurrent(), np.ones((2, 3), "float32")
    assert uses_cudnn(network)
    KerasModel(model=network).export(tmp_path / "served")
    monkeypatch.undo()
    assert b"Cudnn" not in (tmp_path / "served/saved_model.pb").read_bytes()
    served = tf.saved_model.load(str(tmp_path / "served"))
    np.testing.assert_allclose(served.serve(x), network(x), atol=1e-6)


@pytest.mark.parametrize(("masks", "expected"), [(False, True), (True, False)])
def test_only_unmasked_sequences_train_with_cudnn(claimed_gpu, masks, expected):
    network = recurrent(masks)
    assembly.choose_kernels(network)
    assert uses_cudnn(network) == expected


def test_cudnn_stays_where_the_user_asked_for_it():
    network = keras.Sequential([layers.GRU(2, use_cudnn=True), layers.GRU(2)])
    gpus.use_cudnn_only_if_asked(network)
    with gpus.without_cudnn(network):
        assert [layer.use_cudnn for layer in network.layers] == [False, False]
    assert [layer.use_cudnn for layer in network.layers] == [True, False]


def test_the_driver_hides_its_gpus_before_it_builds_a_model(monkeypatch):
    visible = ["GPU"]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: visible)
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda devices, kind: visible.clear())
    KerasModel(model=recurrent())
    assert not visible


def test_a_model_that_the_user_builds_takes_only_the_memory_it_needs():
    code = "from sparktf import KerasEstimator; import os; print(os.environ[NAME])"
    name = "TF_FORCE_GPU_ALLOW_GROWTH"
    environment = {key: value for key, value in os.environ.items() if key != name}
    command = [sys.executable, "-c", code.replace("NAME", repr(name))]
    assert subprocess.check_output(command, env=environment, text=True) == "true\n"


@pytest.mark.parametrize(("free", "extra"), [(8 << 30, {}), (64 << 20, {"NCCL_SHM_DISABLE": "1"})])
def test_nccl_gets_the_workers_interface_and_avoids_a_small_shm(monkeypatch, free, extra):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=free))
    assert nccl.default_variables("127.0.0.1") == {"NCCL_SOCKET_IFNAME": "=lo"} | extra
    assert nccl.default_variables("127.9.9.9") == extra
