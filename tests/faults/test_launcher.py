"""Starting, stopping and failing, with real processes and signals. Most jobs need no TensorFlow."""

import json
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
import warnings

import pytest

from sparktf import SparkTFError
from sparktf.backends.tensorflow.worker.startup import PRELOAD
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from tests.support.plain_jobs import launch_job, occupied_slots
from tests.support.processes import is_running, supervisor_of_this_worker
from tests.support.servers import wait_until

BOTH_STARTS = pytest.mark.parametrize("run", ["warm", "cold"], indirect=True)


@pytest.fixture
def run(spark, tmp_path, request):
    def run(job, workers=2, preload="os:getpid", **resources):
        wanted = Resources(workers, **resources)
        is_cold = getattr(request, "param", None) == "cold"
        warm = None if is_cold else WarmPlan.of(spark, wanted, preload)
        return launch_job(spark, tmp_path / "store", job, wanted, warm)

    yield run
    assert not list((tmp_path / "store").iterdir())
    assert not any(map(is_running, pids(tmp_path)))
    assert spark.range(3).count() == 3


def pids(folder):
    return [int(file.name[4:]) for file in folder.glob("pid-*")]


def sleeper(folder, then=lambda worker: None):
    def job(worker):
        (folder / f"pid-{os.getpid()}").touch()
        worker.join()
        then(worker)
        time.sleep(600)

    return job


def on_rank_one(number):
    return lambda worker: worker.rank == 1 and os.kill(os.getpid(), number)


def test_an_exception_before_joining_comes_first_and_is_not_retried(run, tmp_path):
    def job(worker):
        (tmp_path / f"pid-{os.getpid()}").touch()
        return worker.join() and time.sleep(600) if worker.rank == 0 else {}["typo"]

    with pytest.raises(SparkTFError, match=r"^Rank 1 on \S+ raised KeyError: 'typo'") as caught:
        run(job, max_retries=2)
    assert '{}["typo"]' in str(caught.value)
    assert len(pids(tmp_path)) <= 2


@BOTH_STARTS
def test_spent_retries_name_the_rank_and_memory(run, tmp_path):
    with pytest.raises(
        SparkTFError, match=r"(?s)^Rank 1 .*signal 9.*memoryOverhead.*max_retries=1"
    ):
        run(sleeper(tmp_path, on_rank_one(signal.SIGKILL)), max_retries=1)
    assert len(pids(tmp_path)) >= 3


def test_a_frozen_worker_is_given_up_but_a_slow_one_is_not(run, tmp_path):
    with pytest.raises(SparkTFError, match=r"^Rank 1 .* no sign of life for timeout=6 s"):
        run(sleeper(tmp_path, on_rank_one(signal.SIGSTOP)), timeout=6)
    assert run(lambda worker: time.sleep(9 * (worker.rank != 1)), 3, timeout=6) == [None] * 3


@BOTH_STARTS
def test_a_dead_task_takes_even_a_frozen_worker_along_and_is_relaunched(run, tmp_path):
    def job(worker):
        (tmp_path / f"pid-{os.getpid()}").touch()
        worker.join()
        if worker.rank == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            script = 'touch "$2/pid-$$" && kill -STOP "$0" && kill -KILL "$1" && exec sleep 600'
            arguments = [os.getpid(), supervisor_of_this_worker(), tmp_path]
            subprocess.run(["sh", "-c", script, *map(str, arguments)])
        return worker.rank

    assert run(job, max_retries=1) == [0, 1]


@pytest.mark.parametrize("how", ["interrupt", "cancel"])
def test_stopping_leaves_nothing_behind(spark, run, tmp_path, how):
    def stop():
        wait_until(lambda: len(pids(tmp_path)) == 2, "both workers")
        if how == "cancel":
            spark.sparkContext.cancelAllJobs()
        else:
            os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=stop).start()
    with pytest.raises(KeyboardInterrupt if how == "interrupt" else SparkTFError) as caught:
        run(sleeper(tmp_path), max_retries=2)
    assert how == "interrupt" or "cancelled" in str(caught.value)
    wait_until(lambda: not any(map(is_running, pids(tmp_path))), "their end", 20)
    assert len(pids(tmp_path)) == 2


DRIVER = """
import os, pathlib, sys, time
from pyspark.sql import SparkSession
from sparktf.cluster.launcher import launch
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.store.location import Location
from sparktf.store.workspace import open_workspace
folder = pathlib.Path(sys.argv[1])
def job(worker):
    (folder / f"pid-{os.getppid()}").touch()  # the warm process
    (folder / f"pid-{os.getpid()}").touch()
    time.sleep(600)
spark = SparkSession.builder.master("local[2]").getOrCreate()
with open_workspace(Location.parse(str(folder / "store"))) as workspace:
    warm = WarmPlan.of(spark, Resources(2), "os:getpid")
    launch(spark, workspace, job, Resources(2), print, "a test", warm)
"""


def test_a_killed_driver_leaves_no_process_and_the_next_job_clears_its_files(run, tmp_path):
    with subprocess.Popen([sys.executable, "-c", DRIVER, tmp_path]) as driver:
        try:
            wait_until(lambda: len(pids(tmp_path)) == 3, "both workers")
        finally:
            driver.kill()
    wait_until(lambda: not any(map(is_running, pids(tmp_path))), "their end", 30)
    assert list((tmp_path / "store").iterdir())
    assert run(lambda worker: worker.rank, 1) == [0]


@BOTH_STARTS
def test_prints_and_warnings_are_logged_with_their_rank(run, caplog):
    def job(worker):
        print("hello from", worker.rank)
        warnings.warn("careful", stacklevel=1)
        print("E0000 00:00:1700000000.000 1 cuda_platform.cc:57] failed", file=sys.stderr)

    with caplog.at_level(logging.INFO, "sparktf"):
        run(job)
    lines = {(record.levelname, record.getMessage()) for record in caplog.records}
    assert {("INFO", f"[rank {rank}] hello from {rank}") for rank in (0, 1)} <= lines
    assert any(level == "WARNING" and "UserWarning: careful" in text for level, text in lines)
    assert "cuda_platform" not in caplog.text


def test_a_taken_port_is_retried_and_a_proxy_is_left_alone(run, tmp_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"

        def job(worker):
            from sparktf.backends.tensorflow.collectives.connecting import connect

            os.environ.update(http_proxy=url, https_proxy=url, no_proxy="")
            join, squatter = worker.join, socket.socket()

            def join_and_lose_the_port():
                addresses = join()
                port = int(addresses[worker.rank].rpartition(":")[2])
                if worker.rank == 1 and not (tmp_path / "taken").exists():
                    (tmp_path / "taken").touch()
                    squatter.bind(("127.0.0.1", port))
                    squatter.listen()
                return addresses

            worker.join = join_and_lose_the_port
            worker.may_share_memory = False
            with connect(worker) as collectives:
                return collectives.gather_objects(
                    json.loads(os.environ["TF_CONFIG"])["task"]["index"]
                )

        assert run(job, preload=PRELOAD) == [[0, 1], [0, 1]]
        assert "could not listen on its port" in caplog.text
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


def test_busy_slots_are_waited_for_only_so_long(spark, run, tmp_path):
    refused = pytest.raises(SparkTFError, match="0 of 3 workers had started after timeout=2 s")
    with occupied_slots(spark, 1, tmp_path), refused:
        run(lambda worker: None, 3, timeout=2)


def test_without_a_barrier_a_job_takes_the_slots_that_are_free(spark, run, tmp_path, caplog):
    with occupied_slots(spark, 1, tmp_path):
        assert run(lambda worker: len(worker.join()), 4, min_workers=1) == [2, 2]
        with pytest.raises(SparkTFError, match=r"of 3 workers had started .* lower min_workers"):
            run(lambda worker: None, 3, min_workers=3, timeout=4)
    assert "Only 2 of 3 workers have started" in caplog.text
