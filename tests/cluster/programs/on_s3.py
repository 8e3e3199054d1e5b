"""`on_s3.py overwrite|keystore ROOT`: what needs a JVM that can reach S3."""

import sys

import pytest
from pyspark.sql import SparkSession

import sparktf
from sparktf.store.locating import locate, resolve_store
from tests.support.overwrites import check_saving, names_with_files

spark, (case, root) = SparkSession.builder.getOrCreate(), sys.argv[1:]
if case == "overwrite":
    check_saving(locate(root))
else:
    algorithm = {"fs.s3a.encryption.algorithm": "AES256"}
    factory = spark._jvm.org.apache.hadoop.security.alias.CredentialProviderFactory
    (keystore,) = factory.getProviders(spark._jsc.hadoopConfiguration())
    for name, value in algorithm.items():
        characters = spark.sparkContext._gateway.new_array(spark._jvm.char, len(value))
        characters[:] = list(value)
        keystore.createCredentialEntry(name, characters)
    keystore.flush()
    with pytest.raises(sparktf.SparkTFError, match=r"Spark encrypts .*AES256.*set_store_options"):
        resolve_store(spark, root)
    sparktf.set_store_options(algorithm)
    assert names_with_files(resolve_store(spark, root)) == []
spark.stop()
