import pytest

from sparktf import SparkTFError
from sparktf._spark import compat, sessions
from sparktf.orca import init_orca_context, stop_orca_context

EXECUTORS = {
    "spark.dynamicAllocation.enabled": "false",
    "spark.executor.instances": "3",
    "spark.executor.cores": "4",
    "spark.executor.memory": "10g",
    "spark.executor.memoryOverhead": "10g",
}


@pytest.fixture
def started(monkeypatch):
    """What Spark would be started with. The real starts are in the other test directories."""
    calls = []
    monkeypatch.setattr(sessions, "running", lambda: None)
    monkeypatch.setattr(sessions, "start", lambda *arguments: calls.append(arguments) or object())
    monkeypatch.setattr(compat, "jvm_is_running", lambda: False)
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    yield calls
    stop_orca_context()


@pytest.mark.parametrize(
    ("master", "expected"),
    [
        ("spark://a:7077", {"spark.master": "spark://a:7077", "spark.cores.max": "12"}),
        (None, {"spark.master": "local-cluster[3,4,10240]"}),
    ],
)
def test_a_standalone_cluster(started, master, expected):
    init_orca_context("standalone", 4, "10g", 3, master=master, driver_memory="3g")
    assert started == [(EXECUTORS | expected | {"spark.driver.memory": "3g"}, None)]


def test_spark_submit_keeps_its_own_confs(started):
    init_orca_context("spark-submit", conf={"spark.ui.enabled": False})
    assert started == [({"spark.ui.enabled": "false"}, None)]


def test_yarn_with_the_nodes_own_python(started, tmp_path, monkeypatch):
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    with pytest.raises(SparkTFError, match="has none"):
        init_orca_context("yarn")
    (tmp_path / "yarn-site.xml").touch()

    init_orca_context("yarn-client", conf={"spark.pyspark.python": "/opt/python"})

    ((conf, python),) = started
    assert (conf["spark.master"], python) == ("yarn", "/opt/python")
    assert "spark.yarn.dist.archives" not in conf


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cluster_mode": "yarn"}, "HADOOP_CONF_DIR.*not set"),
        ({"cluster_mode": "yarn-cluster"}, "--deploy-mode cluster"),
        ({"cluster_mode": "k8s", "master": "k8s://a"}, "container_image"),
        ({"cluster_mode": "standalone", "master": "a:7077"}, "spark://HOST"),
        ({"cluster_mode": "spark-submit", "cores": 2}, "to spark-submit"),
        ({"cluster_mode": "spark-submit", "memory": "8g"}, "to spark-submit"),
        ({"num_nodes": 2}, "one node"),
        ({"master": "yarn"}, "master is for"),
        ({"cores": 0}, "`cores` must be"),
        ({"memory": 4}, "a size such as"),
        ({"init_ray_on_spark": True}, "no option init_ray_on_spark"),
    ],
)
def test_bad_options(started, options, message):
    with pytest.raises(SparkTFError, match=message):
        init_orca_context(**options)
    assert not started
