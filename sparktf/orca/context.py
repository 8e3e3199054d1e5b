"""Starts and stops the SparkSession that Orca's Estimator works on."""

import logging
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparktf._options import refuse_unknown
from sparktf._spark import compat, sessions, settings
from sparktf.cluster import allocation
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError
from sparktf.orca.modes import DEFAULT_MEMORY, Cluster
from sparktf.pack import pack_environment

_LOG = logging.getLogger("sparktf")
_PYTHON = "spark.pyspark.python"
_ARCHIVES = "spark.yarn.dist.archives"
_RETRIES = 2

_started = ExitStack()


def init_orca_context(
    cluster_mode: str | None = None,
    cores: int | str | None = None,
    memory: str = DEFAULT_MEMORY,
    num_nodes: int = 1,
    *,
    driver_memory: str | None = None,
    driver_cores: int | None = None,
    master: str | None = None,
    container_image: str | None = None,
    conf: Mapping[str, Any] | None = None,
    **unknown: Any,
) -> Any:
    """Starts a SparkSession, unless one is running.

    Args:
        cluster_mode: "local" (the default), "standalone", "yarn", "k8s" or "spark-submit".
        cores: For each node. A node is an executor.
        memory: Each node's heap, such as "4g".
        num_nodes: How many executors to ask for.
        driver_memory: The driver's heap.
        driver_cores: The driver's cores.
        master: The master's URL, for "standalone" and "k8s".
        container_image: The executors' image, for "k8s".
        conf: More Spark confs.

    Returns:
        The SparkContext, or on Spark Connect the session.

    Example::

        init_orca_context("yarn", num_nodes=2, cores=4, memory="4g")
    """
    refuse_unknown(init_orca_context, unknown)
    if not isinstance(conf, Mapping | None):
        raise SparkTFError(f"conf must be a dict of Spark confs, not {type(conf).__name__}.")
    cluster = Cluster(
        cluster_mode, cores, memory, num_nodes, driver_memory, driver_cores, master, container_image
    )
    spark = sessions.running()
    if spark is None:
        given = {name: _as_conf(value) for name, value in (conf or {}).items()}
        spark = _start(cluster, cluster.conf() | given)
    elif conf or cluster_mode not in (None, "spark-submit"):
        _LOG.warning("Using the running SparkSession, with its own master, resources and confs.")
    return compat.context_of(spark) or spark


def stop_orca_context() -> None:
    """Stops the session that `init_orca_context` started. One that it reused keeps running."""
    _started.close()


def session() -> SparkSession:
    spark = sessions.running()
    if spark is None:
        raise SparkTFError("No SparkSession is running. Call init_orca_context() first.")
    return spark


def resources(spark: SparkSession, workers_per_node: int) -> Resources:
    """Returns the resources for `workers_per_node` workers on each node.

    A node is an executor, and its workers share its cores.
    """
    if compat.has_fixed_size(spark):
        nodes, cores = 1, compat.slot_count(spark) or 1
        cores *= int(float(settings.text(spark, "spark.task.cpus") or 1))
    else:
        asked = int(settings.text(spark, "spark.executor.instances") or 0)
        nodes = asked or compat.executor_count(spark) or 1
        cores = int(settings.text(spark, "spark.executor.cores") or 0)
    return Resources(
        nodes * workers_per_node,
        use_gpu=bool(settings.text(spark, "spark.task.resource.gpu.amount")),
        max_retries=_RETRIES,
        threads=cores // workers_per_node or None,
        min_workers=1 if allocation.is_dynamic(spark) else None,
    )


def _as_conf(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def _start(cluster: Cluster, conf: dict[str, str]) -> SparkSession:
    stop_orca_context()  # what is left of a session that the user stopped
    python = conf.get(_PYTHON)
    with ExitStack() as cleanup:
        if cluster.kind == "yarn":
            _check_hadoop_conf()
        if cluster.kind == "yarn" and python is None:
            directory = tempfile.mkdtemp(prefix="sparktf-")
            cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
            archive = Path(directory, "environment.tar")  # compressing takes longer than sending
            _LOG.warning("Packing this Python environment for YARN.")
            pack_environment(archive)
            listed = [conf.get(_ARCHIVES), f"{archive.as_uri()}#environment"]
            conf[_ARCHIVES], python = ",".join(filter(None, listed)), "./environment/bin/python"
        if cluster.kind == "k8s":
            python = python or "python3"
        # By the time this returns, YARN has its own copy of the archive.
        spark = sessions.start(conf, python)
    _started.callback(_stop, spark)
    return spark


def _stop(spark: SparkSession) -> None:
    # Stopping a session twice would also forget whichever one has been started since.
    if sessions.running() is spark:
        sessions.stop(spark)


def _check_hadoop_conf() -> None:
    directory = os.environ.get("HADOOP_CONF_DIR")
    if not directory or not Path(directory, "yarn-site.xml").is_file():
        found = f"{directory} has none" if directory else "it is not set"
        raise SparkTFError(
            f"HADOOP_CONF_DIR must be the directory with the cluster's yarn-site.xml, and {found}."
        )
    if compat.jvm_is_running() and compat.jvm_variable("HADOOP_CONF_DIR") != directory:
        raise SparkTFError(
            "Spark's JVM started in this process before HADOOP_CONF_DIR had its present value, "
            "and cannot find the cluster. Restart Python with the variable set."
        )
