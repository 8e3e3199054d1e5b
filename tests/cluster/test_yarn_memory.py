"""Containers of Spark's default size, on nodes that add up the memory of their processes."""

import re

import pytest

from tests.support.downloads import PROGRAMS, ROOT, spark_submit
from tests.support.hadoop import start_hadoop

pytestmark = [pytest.mark.full, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def polling(tmp_path_factory):
    """With the default checks of resident and virtual memory, which this setting turns on."""
    settings = {"yarn.nodemanager.resource.memory.enforced": "false"}
    with start_hadoop(tmp_path_factory.mktemp("polling"), 1, yarn_settings=settings) as hadoop:
        yield hadoop


def printed(hadoop, *conf):
    # Spark's own application master takes more virtual memory than its default container allows.
    conf += ("yarn.am.memoryOverhead=1g", "executor.instances=1", f"executorEnv.PYTHONPATH={ROOT}")
    options = ["--master=yarn", *(f"--conf=spark.{each}" for each in conf)]
    hadoop.run(
        "env",
        f"PYTHONPATH={ROOT}",
        *spark_submit(hadoop.spark_conf, *options, PROGRAMS / "in_small_containers.py"),
    )
    return (hadoop.home / "submit.log").read_text()


def test_the_defaults_of_yarn_and_spark_work_without_a_warm_process(hadoop):
    output = printed(hadoop)

    assert "Scored 101 rows" in output
    assert "no room for a warm process" in output and "started cold" in output


def test_a_fit_is_refused_with_an_overhead_that_works_until_the_model_takes_too_much(polling):
    refusal = re.search(r"Raised: YARN kills .* spark\.(executor\S+=\d+g)\.", printed(polling))

    output = printed(polling, refusal[1], "greedy=true")

    assert "Scored 101 rows" in output and "started warm" in output
    error = output.partition("Raised: ")[2]
    assert re.match(r"Rank 0 .* virtual memory limits.*\n.*spark.executor.memoryOverhead", error)
