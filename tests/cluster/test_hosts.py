import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.support import strangers
from tests.support.downloads import PROGRAMS, ROOT, spark_submit
from tests.support.hosts import MASTER, WORKERS, Host, start_standalone
from tests.support.servers import run_to_end, wait_until
from tests.support.sessions import BASE_CONF

SECURED = {"spark.authenticate": "true", "spark.authenticate.secret": "of-this-test"}
SECURED |= {"spark.network.crypto.enabled": "true"}


pytestmark = pytest.mark.timeout(600)


def submit(cluster, conf, program, *arguments):
    conf = BASE_CONF | conf | {"spark.master": MASTER, "spark.executorEnv.PYTHONPATH": ROOT}
    conf |= {"spark.executor.cores": 1, "spark.task.cpus": 1}
    properties = ["--properties-file", ROOT / "conf/standalone.properties"]
    command = spark_submit(conf, *properties, PROGRAMS / program, *arguments)
    log = arguments[0] / f"{uuid.uuid4().hex}.log"
    return run_to_end(cluster.head.command(f"PYTHONPATH={ROOT}", *command), log)


@pytest.mark.parametrize(
    ("security", "conf"),
    [
        pytest.param(SECURED, {}, id="secured"),
        pytest.param({}, {"spark.sparktf.transport": "strategy"}, marks=pytest.mark.full),
    ],
)
def test_a_job_across_hosts_serves_no_stranger_and_survives_a_kill_and_a_cut_link(
    tmp_path, security, conf
):
    conf = security | conf | {f"spark.executorEnv.{strangers.MARK}": tmp_path}
    with start_standalone(tmp_path, security) as cluster:
        clients = [(cluster.head.command(), WORKERS)]
        for host in map(Host, WORKERS):
            clients.append((host.command(*strangers.AS_NOBODY), ["127.0.0.1", "::1"]))
        with strangers.calling(tmp_path, clients) as answers:
            submit(cluster, conf, "across_hosts.py", tmp_path)

    assert (tmp_path / "killed").exists() and (tmp_path / "cut").exists()
    assert answers["turned away"] and not answers["served"]


@pytest.mark.full
def test_a_host_leaves_and_returns_and_speculation_starts_no_rank_twice(tmp_path):
    conf = {"spark.speculation": "true", "spark.speculation.task.duration.threshold": "2s"}
    host = Host(WORKERS[0])
    with ThreadPoolExecutor() as pool, start_standalone(tmp_path, {}) as cluster:
        driver = pool.submit(submit, cluster, conf, "leaving_host.py", tmp_path)
        wait_until(lambda: (tmp_path / "stage-0").exists() or driver.done(), "two workers", 240)
        host.switch_off()
        wait_until(lambda: (tmp_path / "stage-1").exists() or driver.done(), "one worker")
        cluster.start_worker(host)
        driver.result()

    assert (tmp_path / "stage-2").exists()


@pytest.mark.full
def test_two_applications_that_each_hold_one_of_two_slots_take_turns(tmp_path):
    conf = {"spark.dynamicAllocation.enabled": "true", "spark.sparktf.warmSeconds": "0"}
    conf |= {"spark.dynamicAllocation.executorIdleTimeout": "3s"}
    with ThreadPoolExecutor() as pool, start_standalone(tmp_path, {}) as cluster:
        logs = list(pool.map(partial(submit, cluster, conf, "rival.py", tmp_path), "ab"))

    assert any("they make way for" in log for log in logs)
