"""`reaching_hdfs.py STORE`: the driver and a task write to a store. Prints whether they could."""

import sys

from pyspark.sql import SparkSession

from sparktf import SparkTFError
from sparktf.ml.remote_files import on_executor
from sparktf.store.locating import resolve_store

spark = SparkSession.builder.getOrCreate()
try:
    store = resolve_store(spark, sys.argv[1])
    store.make_directory()
    on_executor(spark, lambda: (store / "file").write(b"content"), "writing")
    print("The file belongs to", (store / "file").owner())
except SparkTFError as error:
    print(f"Raised: {error}")
spark.stop()
