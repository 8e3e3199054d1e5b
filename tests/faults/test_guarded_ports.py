"""Real strategies behind their guards on a secured Spark, while a stranger calls their ports."""

import json
import logging
import os
import signal
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import keras
import psutil
import pytest
import tensorflow as tf

import sparktf
from sparktf import SparkTFError
from sparktf.cluster.guard import port
from sparktf.engine import fitting
from sparktf.scripts import api
from tests.support import strangers
from tests.support.faults import Fault, own_rank
from tests.support.models import assert_same_weights, dense, frame_of, quiet, table
from tests.support.own_strategy import own_strategy

ROWS, JOB = table(), uuid.uuid4().hex


@pytest.fixture
def spark(sessions):
    conf = {"spark.authenticate": "true", "spark.sparktf.sharedMemory": "false"}
    # Nothing listens there, so the workers' traffic must not take that way.
    conf |= {"spark.executorEnv.https_proxy": "http://127.0.0.1:9"}
    conf |= {"spark.executorEnv.no_proxy": "localhost,127.0.0.1"}
    return sessions.get(conf=conf | {f"spark.executorEnv.{strangers.MARK}": JOB})


@pytest.fixture
def answers():
    with strangers.calling(JOB, strangers.on_this_host()) as counted:
        yield counted


def assert_fits_as_keras_does(spark, **params):
    fitted = quiet(dense(), num_workers=2, epochs=3, **params).fit(frame_of(spark, ROWS))
    expected = dense()
    expected.fit(ROWS["features"], ROWS["label"], epochs=3, shuffle=False, verbose=0)
    assert_same_weights(fitted.keras_model.get_weights(), expected.get_weights())


def sum_over_tensorflows_port():
    """Raises unless this process is part of a strategy."""
    keys = {"group_size": 2, "group_key": 77, "instance_key": 77, "ordering_token": []}
    options = {"merge_op": "Add", "final_op": "Id", "timeout_seconds": 60}
    assert tf.raw_ops.CollectiveReduceV2(input=own_rank() + 1.0, **keys, **options) == 3


def kill_relay():
    (relay,) = psutil.Process().children()
    assert "sparktf.cluster.guard.relay" in relay.cmdline()
    relay.kill()
    time.sleep(60)


@pytest.mark.parametrize(("transport", "carrier"), [("auto", "TLS"), ("strategy", "strategy")])
def test_a_fit_forms_the_strategy_and_outlives_a_killed_relay_and_worker(
    spark, set_conf, answers, caplog, tmp_path, transport, carrier
):
    set_conf("spark.sparktf.transport", transport)
    caplog.set_level(logging.INFO, "sparktf")
    callbacks = [
        keras.callbacks.LambdaCallback(on_train_begin=lambda logs: sum_over_tensorflows_port()),
        Fault(tmp_path / "relay", kill_relay, epoch=1, batch=1, rank=1),
        Fault(tmp_path / "worker", lambda: os.kill(os.getpid(), signal.SIGKILL), 2, 1, rank=0),
    ]

    assert_fits_as_keras_does(spark, callbacks=callbacks, max_retries=2)

    assert f"Transport between workers: {carrier}." in caplog.messages
    assert caplog.text.count("Relaunching") == 2
    assert answers["turned away"] and not answers["served"]


def test_a_scripts_own_strategy_runs_unchanged(spark, answers):
    assert sparktf.run(own_strategy, num_workers=2) == [10, 10]
    assert sparktf.run(own_strategy, num_workers=1) == [5]
    assert answers["turned away"] and not answers["served"]


def test_the_conf_is_what_opens_the_port(spark, set_conf, answers):
    set_conf("spark.sparktf.allowUnauthenticatedPort", "true")
    assert sparktf.run(own_strategy, num_workers=2) == [10, 10]
    assert answers["served"]


def test_a_scripts_other_grpc_clients_keep_working(spark):
    def call_own_server():
        import grpc

        echo = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, context: request)}
        handlers = [grpc.method_handlers_generic_handler("a", echo)]
        server = grpc.server(ThreadPoolExecutor(), handlers)
        number = server.add_insecure_port("127.0.0.1:0")
        server.start()
        return grpc.insecure_channel(f"127.0.0.1:{number}").unary_unary("/a/Echo")(b"hi", 30)

    assert sparktf.run(call_own_server, num_workers=1) == [b"hi"]


@pytest.fixture
def no_guard_on_last_rank(monkeypatch):
    def launch(spark, workspace, job, *arguments, plain=fitting.launch):
        def without_guard(worker):
            if worker.rank == worker.size - 1:
                port._ATTACH_REUSEPORT_CBPF = 9999
            return job(worker)

        return plain(spark, workspace, without_guard, *arguments)

    for module in (fitting, api):
        monkeypatch.setattr(module, "launch", launch)


@pytest.mark.usefixtures("no_guard_on_last_rank")
def test_without_a_guard_a_fit_runs_on_tls_alone_and_a_script_is_refused(spark, set_conf, caplog):
    def check_has_one_port(logs):
        own = json.loads(os.environ["TF_CONFIG"])["cluster"]["worker"][own_rank()]
        assert strangers.listening_ports(os.getpid()) == {int(own.rpartition(":")[2])}

    set_conf("spark.sparktf.transport", "strategy")
    caplog.set_level(logging.INFO, "sparktf")
    check = keras.callbacks.LambdaCallback(on_train_end=check_has_one_port)
    assert_fits_as_keras_does(spark, callbacks=[check])
    assert "Transport between workers: TLS." in caplog.messages
    assert "cannot be guarded here: the kernel refuses it" in caplog.text

    with pytest.raises(SparkTFError, match=r"cannot guard it.*allowUnauthenticatedPort=true"):
        sparktf.run(lambda: sys.platform, num_workers=1)
    set_conf("spark.sparktf.allowUnauthenticatedPort", "true")
    assert sparktf.run(own_strategy, num_workers=1) == [5]
