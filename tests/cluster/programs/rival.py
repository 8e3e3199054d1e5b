"""`rival.py HOME NAME`: takes one slot, and asks for two once the other rival has one as well."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pyspark.sql import SparkSession

from sparktf.cluster.protocol import Resources
from tests.support.plain_jobs import launch_job, occupied_slots
from tests.support.servers import wait_until

home, own = Path(sys.argv[1]), Path(*sys.argv[1:])
own.mkdir()
spark = SparkSession.builder.getOrCreate()
tracker = spark.sparkContext.statusTracker()

with ThreadPoolExecutor() as pool, occupied_slots(spark, 1, own) as free:
    wait_until(lambda: len(list(home.glob("*/busy-0"))) == 2, "the rival")
    # The default timeout: with a short one, the rival is back before an executor has started.
    sizes = pool.submit(launch_job, spark, own, lambda worker: worker.size, Resources(2), None)
    wait_until(lambda: len(tracker.getActiveStageIds()) == 2, "the launch")
    free.touch()
    assert sizes.result() == [2, 2]
spark.stop()
