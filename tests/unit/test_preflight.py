import io
from types import SimpleNamespace

import pytest

from sparktf import SparkTFError, run_tensorflow_script
from sparktf._spark import compat
from sparktf.cluster import preflight
from sparktf.cluster.protocol import Resources
from sparktf.orca import context


def session(conf):
    return SimpleNamespace(conf=conf)


@pytest.mark.parametrize("key", ["spark.authenticate", "spark.network.crypto.enabled"])
def test_a_secured_cluster_has_to_opt_in_to_several_workers(key):
    with pytest.raises(SparkTFError, match=rf"{key} switched on.*allowUnauthenticatedPort=true"):
        preflight.check_cluster(session({key: "true"}), Resources(2))
    preflight.check_cluster(session({key: "true"}), Resources(1))
    allowed = {key: "true", "spark.sparktf.allowUnauthenticatedPort": "true"}
    preflight.check_cluster(session(allowed), Resources(2))


def test_a_growing_cluster_is_waited_for_visibly_and_not_for_ever(monkeypatch, caplog):
    slots = iter([1, 2, 3])
    monkeypatch.setattr(compat, "slot_count", lambda spark: next(slots, 3))
    preflight.check_cluster(session({}), Resources(3))
    assert caplog.text.count("Waiting up to 300 s for executors") == 2
    with pytest.raises(SparkTFError, match=r"needs 4 .* has 3 \(spark.task.cpus=2\) after timeout"):
        preflight.check_cluster(session({"spark.task.cpus": "2"}), Resources(4, timeout=0.1))


def test_a_script_has_to_opt_in_even_to_one_worker():
    spark = SimpleNamespace(conf={"spark.authenticate": "true"}, createDataFrame=None)
    with pytest.raises(SparkTFError, match="allowUnauthenticatedPort=true"):
        run_tensorflow_script(io.StringIO("pass"), 1, session=spark)


def test_orca_takes_one_worker_under_dynamic_allocation(caplog):
    conf = {"spark.executor.instances": "3", "spark.executor.cores": "4"}
    assert context.resources(session(conf), 2).num_workers == 6
    found = context.resources(session(conf | {"spark.dynamicAllocation.enabled": "true"}), 2)
    assert (found.num_workers, found.threads) == (1, 4)
    assert "spark.dynamicAllocation.enabled=false" in caplog.text


class Hiding(dict):
    """The confs of a managed Spark Connect server."""

    def get(self, key, default):
        if key not in self:
            raise RuntimeError(f"[CONFIG_NOT_AVAILABLE] Configuration {key} is not available.")
        return self[key]


def test_a_hidden_conf_is_not_taken_for_off():
    with pytest.raises(SparkTFError, match=r"hides spark\.authenticate.*allowUnauthenticatedPort"):
        preflight.check_cluster(session(Hiding()), Resources(2))
    preflight.check_cluster(session(Hiding()), Resources(1))
    assert preflight.usable_workers(session(Hiding()), 2) == 1
    allowed = Hiding({"spark.sparktf.allowUnauthenticatedPort": "true"})
    preflight.check_cluster(session(allowed), Resources(2))


def test_a_connect_server_of_spark_3_is_refused():
    remote = type("Session", (), {"__module__": "pyspark.sql.connect.session", "version": "3.5.2"})
    with pytest.raises(SparkTFError, match=r"needs Spark 4 or later, and this \w+ is 3\.5"):
        preflight.check_cluster(remote(), Resources(1))


def test_only_ranks_that_share_a_gpu_are_refused():
    preflight.check_gpus_are_distinct(["0 of the executor a:1", "0 of the executor a:2", "GPU-a"])
    with pytest.raises(SparkTFError, match="ranks 0 and 2 the same GPU, GPU-a"):
        preflight.check_gpus_are_distinct(["GPU-a", "GPU-b", "GPU-a"])
