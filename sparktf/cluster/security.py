"""Decides whether workers may open TensorFlow's port, or have to use TLS."""

from dataclasses import replace

from pyspark.sql import SparkSession

from sparktf._spark import settings
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError

_SECURITY_CONFS = (
    "spark.authenticate",
    "spark.authenticate.enableSaslEncryption",
    "spark.network.crypto.enabled",
    "spark.io.encryption.enabled",
    "spark.ssl.enabled",
    "spark.ssl.rpc.enabled",
)


def with_transport(spark: SparkSession, resources: Resources) -> Resources:
    """For a job whose collectives are sparktf's own."""
    chosen = _chosen_transport(spark)
    settings.flag(spark, settings.SHARED_MEMORY)  # to refuse a misspelt value
    if resources.num_workers == 1:
        return resources
    if chosen == "strategy":
        check_port_may_open(spark, f"Or set {settings.TRANSPORT}=tls.")
        return resources
    return replace(resources, tls=chosen == "tls" or _why_port_is_barred(spark) is not None)


def check_port_may_open(
    spark: SparkSession, other_way: str = "KerasEstimator needs no such port: it uses TLS."
) -> None:
    if reason := _why_port_is_barred(spark):
        raise SparkTFError(
            f"This cluster {reason}, but MultiWorkerMirroredStrategy exchanges gradients through "
            "TensorFlow's port, which has no authentication or encryption. If only trusted hosts "
            f"can reach the executors, set {settings.ALLOW_OPEN_PORT}=true. {other_way}"
        )


def _chosen_transport(spark: SparkSession) -> str:
    return settings.choice(spark, settings.TRANSPORT, ("auto", "strategy", "tls"))


def _why_port_is_barred(spark: SparkSession) -> str | None:
    if settings.flag(spark, settings.ALLOW_OPEN_PORT):
        return None
    if _chosen_transport(spark) == "tls":
        return f"has {settings.TRANSPORT}=tls"
    for key in _SECURITY_CONFS:
        if settings.flag(spark, key):
            return f"has {key} switched on"
    for key in _SECURITY_CONFS:
        if settings.is_hidden(spark, key):
            return f"hides {key}, and so may be secured"
    return None
