"""Which containers are refused, and which get a warm process. test_yarn_memory.py has real ones."""

import re
from types import SimpleNamespace

import pytest

from sparktf import SparkTFError
from sparktf.cluster import memory

POLLING = {"yarn.nodemanager.resource.memory.enforced": "false"}
ONLY_RESIDENT = POLLING | {"yarn.nodemanager.vmem-check-enabled": "false"}


def session(site, master="yarn", **executor):
    conf = {f"spark.executor.{name.replace('_', '.')}": value for name, value in executor.items()}
    jsc = SimpleNamespace(hadoopConfiguration=lambda: SimpleNamespace(getTrimmed=site.get))
    context = SimpleNamespace(master=master, getConf=lambda: conf)
    return SimpleNamespace(conf=conf, sparkContext=context, _sc=context, _jsc=jsc)


@pytest.mark.parametrize(
    "spark",
    [
        session({}),
        session(ONLY_RESIDENT),
        session(POLLING | {"yarn.nodemanager.container-monitor.enabled": "false"}),
        session(POLLING | {"yarn.nodemanager.vmem-pmem-ratio": "5"}),
        session(POLLING | {"yarn.scheduler.minimum-allocation-mb": "4096"}),
        session(POLLING, memory="8g"),
        session(POLLING, memoryOverhead="3072"),
        session(POLLING, memoryOverheadFactor="3"),
        session(POLLING, pyspark_memory="4g"),
        session(POLLING, master="k8s://https://127.0.0.1"),
        session(POLLING, master="spark://127.0.0.1:7077"),
    ],
)
def test_what_may_work_is_not_refused(spark):
    assert memory.check_room(spark) is None


@pytest.mark.parametrize(
    ("site", "executor", "kind"),
    [
        (POLLING, {}, "4301 MiB of virtual"),
        ({"yarn.nodemanager.elastic-memory-control.enabled": "true"}, {"cores": "4"}, "virtual"),
        (
            ONLY_RESIDENT | {"yarn.scheduler.minimum-allocation-mb": "1"},
            {"memory": "500m", "memoryOverhead": "100m"},
            "600 MiB of physical",
        ),
    ],
)
def test_a_sure_kill_is_refused_with_both_ways_out(site, executor, kind):
    with pytest.raises(SparkTFError, match=kind) as caught:
        memory.check_room(session(site, **executor))

    overhead, check = re.search(r"Overhead=(\d+g).*hadoop\.(\S+)=false", str(caught.value)).groups()
    larger = session(site, **executor | {"memoryOverhead": overhead})
    for way_out in (larger, session(site | {check: "false"}, **executor)):
        memory.check_room(way_out)
    assert memory.has_room_for_warm_process(larger, workers=4)


@pytest.mark.parametrize(
    ("spark", "is_warm"),
    [
        (session({}), False),
        (session({}, master="k8s://https://127.0.0.1"), False),
        (session({}, master="local[2]"), True),
        (session({}, memoryOverhead="2g"), True),
        (session({}, cores="4"), True),  # four forks take less than four new processes
        (session(POLLING, memoryOverhead="3g"), False),
        (session(POLLING, memory="2g", memoryOverhead="4g"), True),
    ],
)
def test_a_warm_process_needs_room(spark, is_warm):
    assert memory.has_room_for_warm_process(spark, workers=4) == is_warm


def test_only_a_loss_that_points_to_memory_gets_that_advice():
    for reason in [
        "Container killed by YARN for exceeding physical memory limits. 2.1 GB of 2 GB",
        "The executor with id 1 exited with exit code 137(SIGKILL, possible container OOM).",
        "termination reason: OOMKilled",
    ]:
        assert "spark.executor.memoryOverhead" in memory.advice_after(reason)
    assert not memory.advice_after("Executor heartbeat timed out after 137000 ms")
