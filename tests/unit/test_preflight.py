from types import SimpleNamespace

import pytest

from sparktf import SparkTFError
from sparktf._spark import compat
from sparktf.cluster import preflight
from sparktf.cluster.protocol import Resources
from sparktf.orca import context


def session(conf):
    return SimpleNamespace(conf=conf)


def test_a_growing_cluster_is_waited_for_visibly_and_not_for_ever(monkeypatch, caplog):
    slots = iter([1, 2, 3])
    monkeypatch.setattr(compat, "slot_count", lambda spark: next(slots, 3))
    preflight.check_cluster(session({}), Resources(3))
    assert caplog.text.count("Waiting up to 300 s for executors") == 2
    with pytest.raises(SparkTFError, match=r"needs 4 .* has 3 \(spark.task.cpus=2\) after timeout"):
        preflight.check_cluster(session({"spark.task.cpus": "2"}), Resources(4, timeout=0.1))


def test_orca_takes_one_worker_under_dynamic_allocation(caplog):
    conf = {"spark.executor.instances": "3", "spark.executor.cores": "4"}
    assert context.resources(session(conf), 2).num_workers == 6
    found = context.resources(session(conf | {"spark.dynamicAllocation.enabled": "true"}), 2)
    assert (found.num_workers, found.threads) == (1, 4)
    assert "spark.dynamicAllocation.enabled=false" in caplog.text


def test_a_connect_server_of_spark_3_is_refused():
    remote = type("Session", (), {"__module__": "pyspark.sql.connect.session", "version": "3.5.2"})
    with pytest.raises(SparkTFError, match=r"needs Spark 4 or later, and this \w+ is 3\.5"):
        preflight.check_cluster(remote(), Resources(1))


def test_only_ranks_that_share_a_gpu_are_refused():
    preflight.check_gpus_are_distinct(["0 of the executor a:1", "0 of the executor a:2", "GPU-a"])
    with pytest.raises(SparkTFError, match="ranks 0 and 2 the same GPU, GPU-a"):
        preflight.check_gpus_are_distinct(["GPU-a", "GPU-b", "GPU-a"])
