"""Spark's own resource scheduling, with a discovery script that reports GPUs which do not exist."""

import os
import re

import pytest

import sparktf
from sparktf import KerasModel, SparkTFError
from tests.support.downloads import ROOT, SPARK_HOME
from tests.support.models import dense, frame_of, quiet, table


@pytest.fixture(scope="module")
def spark(sessions, tmp_path_factory):
    script = tmp_path_factory.mktemp("gpus") / "find"
    script.write_text("""#!/bin/sh\necho '{"name": "gpu", "addresses": ["0", "1"]}'\n""")
    script.chmod(0o700)
    conf = {f"spark.{each}.resource.gpu.amount": "2" for each in ("worker", "executor")}
    conf |= {"spark.task.resource.gpu.amount": "1", "spark.test.home": str(SPARK_HOME)}
    conf |= {"spark.worker.resource.gpu.discoveryScript": str(script)}
    conf |= {"spark.executorEnv.CUDA_VISIBLE_DEVICES": "62,63"}
    yield sessions.get(
        "local-cluster[1,3,1024]", conf | {"spark.executorEnv.PYTHONPATH": str(ROOT)}
    )
    sessions.stop()


def test_each_worker_sees_the_device_that_spark_assigned(spark):
    def visible():
        names = "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NCCL_SOCKET_IFNAME"
        return [os.environ.get(name) for name in names]

    on_gpus = sorted(sparktf.run(visible, num_workers=2, use_gpu=True))
    assert on_gpus == [["62", "PCI_BUS_ID", "=lo"], ["63", "PCI_BUS_ID", "=lo"]]
    assert sparktf.run(visible, num_workers=1) == [["-1", "PCI_BUS_ID", None]]


def test_slots_count_gpus_as_well_as_cores(spark):
    with pytest.raises(SparkTFError, match="needs 3 task slots at once, and Spark has 2"):
        quiet(dense(), num_workers=3, use_gpu=True, timeout=5).fit(frame_of(spark, table()))


def test_nothing_falls_back_to_the_cpu(spark):
    frame, message = frame_of(spark, table(), 1), "finds no GPU on .* CUDA_VISIBLE_DEVICES=6[23]"

    with pytest.raises(SparkTFError, match=message):
        quiet(dense(), use_gpu=True).fit(frame)
    with pytest.raises(Exception, match=message):
        KerasModel(model=dense(), use_gpu=True).transform(frame).collect()


def test_two_ranks_on_one_gpu_are_refused_before_they_connect(sessions, spark):
    """It replaces the module's session, so it comes last."""
    conf = dict(spark.sparkContext.getConf().getAll())
    conf = {name: value for name, value in conf.items() if re.search("gpu|test|Env", name)}
    conf |= {"spark.executor.resource.gpu.amount": "1", "spark.task.resource.gpu.amount": "0.5"}
    shared = sessions.get("local-cluster[1,2,1024]", conf)
    with pytest.raises(SparkTFError, match=r"ranks 0 and 1 the same GPU, 6[23] of the executor"):
        quiet(dense(), num_workers=2, use_gpu=True).fit(frame_of(shared, table()))
