"""Checks that sparktf can train on a cluster, and says what to change. Prints no secret."""

import argparse
import os
import sys

from sparktf import _backend
from sparktf._spark import sessions
from sparktf.check.cluster import check_cluster
from sparktf.check.report import Report
from sparktf.check.versions import installed_versions, listed
from sparktf.errors import SparkTFError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m sparktf.check", description=__doc__)
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--master", help="as for spark-submit; by default that of Spark's confs")
    place.add_argument("--remote", help="a Spark Connect server, such as sc://host:15002")
    parser.add_argument("--conf", action="append", default=[], metavar="NAME=VALUE")
    parser.add_argument("--store", help="by default spark.sparktf.store")
    parser.add_argument("--timeout", type=float, default=120, help="seconds to wait for executors")
    given = parser.parse_args()
    if not all("=" in each for each in given.conf):
        parser.error("each --conf must be NAME=VALUE")
    conf = dict(each.split("=", 1) for each in given.conf)
    places = {"spark.master": given.master, "spark.remote": given.remote}
    conf |= {name: value for name, value in places.items() if value}
    # Without a GPU, TensorFlow logs a CUDA error that would look like a finding.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        spark = sessions.start(conf)
    except SparkTFError as error:
        report = Report(conf)
        report.line("Driver", listed(installed_versions(_backend.libraries())))
        report.problem("Spark", str(error))
        report.finish()
        return 1
    try:
        return 0 if check_cluster(spark, store=given.store, timeout=given.timeout) else 1
    finally:
        sessions.stop(spark)


if __name__ == "__main__":
    sys.exit(main())
