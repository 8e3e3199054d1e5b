import gc
import os
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support.servers import QUICK_JVM
from tests.support.sessions import Sessions

os.environ.update(
    SPARK_LOCAL_IP="127.0.0.1",
    PYSPARK_PYTHON=sys.executable,
    SPARK_SUBMIT_OPTS=QUICK_JVM,
    PYTHONFAULTHANDLER="1",  # or a program that crashes leaves no word of where
    TF_CPP_MIN_LOG_LEVEL="2",
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    MLFLOW_DISABLE_TELEMETRY="true",
)
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck
)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would go through all of TensorFlow


@pytest.fixture(scope="session")
def sessions():
    """`sessions.get(master, conf)` gives a SparkSession, and stops one that differs."""
    pool = Sessions()
    yield pool
    pool.stop()


@pytest.fixture(scope="session")
def ranks():
    """`ranks.fit(estimator, rows, workers)` trains on real processes, without Spark."""
    from tests.support.ranks import Ranks

    with closing(Ranks()) as pool:
        yield pool


@pytest.fixture
def spark(sessions):
    return sessions.get()


@pytest.fixture
def set_conf(spark):
    """Sets a conf of the running session until the test ends."""
    names = set()

    def set_one(name, value):
        names.add(name)
        spark.conf.set(name, value)

    yield set_one
    for name in names:
        spark.conf.unset(name)


@pytest.fixture
def worker_here(monkeypatch):
    """For what does not depend on the launcher: the one worker runs in the tests' process."""
    from tests.support.launches import launch_here

    for module in ("fitting", "evaluation"):
        monkeypatch.setattr(f"sparktf.engine.{module}.launch", launch_here)


@pytest.fixture
def no_workers(monkeypatch):
    def refuse(*arguments):
        pytest.fail("a worker was started")

    for module in ("fitting", "evaluation"):
        monkeypatch.setattr(f"sparktf.engine.{module}.launch", refuse)
