import os
from types import SimpleNamespace

import pytest
import tensorflow as tf

from sparktf import SparkTFError
from sparktf.backends.tensorflow.patches.strategies import refuse_nccl
from sparktf.cluster import strategy_setup
from sparktf.cluster.protocol import Resources
from sparktf.cluster.security import with_transport

ALLOWED = {"spark.sparktf.allowUnauthenticatedPort": "true"}
TLS, STRATEGY = ({"spark.sparktf.transport": name} for name in ("TLS", "strategy"))


def on_gpus(conf):
    return with_transport(SimpleNamespace(conf=conf), Resources(2, use_gpu=True))


@pytest.mark.parametrize(
    ("conf", "on_one_machine", "on_several"),
    [
        ({}, True, False),
        (STRATEGY, True, False),
        (ALLOWED, True, True),
        (TLS, False, False),
        (TLS | ALLOWED, False, False),
    ],
)
def test_nccl_leaves_a_machine_only_if_open_ports_are_allowed(conf, on_one_machine, on_several):
    assert on_gpus(conf).uses_nccl(is_on_one_machine=True) is on_one_machine
    assert on_gpus(conf).uses_nccl(is_on_one_machine=False) is on_several


@pytest.mark.parametrize(("conf", "interface"), [({}, "=lo"), (ALLOWED, "eth7")])
def test_nccl_is_held_to_loopback_whatever_the_environment_says(monkeypatch, conf, interface):
    monkeypatch.setattr(os, "environ", {"NCCL_SOCKET_IFNAME": "eth7"})
    worker = SimpleNamespace(use_gpu=True, rank=0, resources=on_gpus(conf), set_tf_config=list)
    strategy_setup.prepare(worker, ["127.0.0.1:1"], port=None)
    assert os.environ["NCCL_SOCKET_IFNAME"] == interface


def test_a_strategy_that_asks_for_nccl_can_be_refused(monkeypatch):
    kind, experimental = tf.distribute.MultiWorkerMirroredStrategy, tf.distribute.experimental
    made = []
    monkeypatch.setattr(kind, "__init__", lambda *arguments: made.append(arguments))
    monkeypatch.setattr(kind, "__del__", lambda strategy: None, raising=False)
    refuse_nccl("not here")
    nccl = experimental.CommunicationImplementation.NCCL
    with pytest.raises(SparkTFError, match="not here"):
        kind(communication_options=experimental.CommunicationOptions(implementation=nccl))
    with pytest.raises(SparkTFError, match="not here"):
        experimental.MultiWorkerMirroredStrategy(nccl)
    kind(communication_options=experimental.CommunicationOptions())
    assert len(made) == 1


def test_an_unknown_transport_is_refused():
    with pytest.raises(SparkTFError, match="must be auto, strategy or tls, not 'ssl'"):
        on_gpus({"spark.sparktf.transport": "ssl"})
