import pytest

from tests.support.downloads import PROGRAMS, ROOT, spark_submit
from tests.support.hosts import MASTER, start_standalone
from tests.support.servers import run_to_end
from tests.support.sessions import BASE_CONF

SECURED = {"spark.authenticate": "true", "spark.authenticate.secret": "of-this-test"}
SECURED |= {"spark.network.crypto.enabled": "true"}


@pytest.mark.timeout(600)
@pytest.mark.parametrize("security", [{}, SECURED], ids=["open", "secured"])
def test_a_fit_across_hosts_survives_a_killed_executor_and_a_cut_link(tmp_path, security):
    conf = BASE_CONF | security | {"spark.master": MASTER, "spark.executorEnv.PYTHONPATH": ROOT}
    conf |= {"spark.executor.cores": 1, "spark.task.cpus": 1}
    properties = ["--properties-file", ROOT / "conf/standalone.properties"]
    submit = spark_submit(conf, *properties, PROGRAMS / "across_hosts.py", tmp_path)

    with start_standalone(tmp_path, security) as head:
        run_to_end(head.command(f"PYTHONPATH={ROOT}", *submit), tmp_path / "driver.log")

    assert (tmp_path / "killed").exists() and (tmp_path / "cut").exists()
