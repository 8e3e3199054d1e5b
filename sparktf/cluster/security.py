"""Reads the confs that decide how workers are connected."""

from dataclasses import replace

from pyspark.sql import SparkSession

from sparktf._spark import settings
from sparktf.cluster.protocol import Resources


def with_transport(spark: SparkSession, resources: Resources) -> Resources:
    settings.flag(spark, settings.SHARED_MEMORY)  # to refuse a misspelt value
    return replace(
        resources,
        transport=settings.choice(spark, settings.TRANSPORT, ("auto", "strategy", "tls")),
        allows_open_port=settings.flag(spark, settings.ALLOW_OPEN_PORT),
    )
