"""Stands in front of `pyspark.daemon`, so that the Python workers that it forks start sooner.

A worker that raises is replaced, and each new one would compile PySpark from a zip file and import
pandas, and perhaps TensorFlow. The cluster tests and the clean installs use Spark's own daemon.
"""

import os
import sys
from contextlib import suppress
from importlib.machinery import PathFinder

# The installed PySpark is the same, has bytecode, and is not read again before every task.
installed = [each for each in sys.path if not each.endswith((".zip", ".jar"))]
if PathFinder.find_spec("pyspark", installed):
    sys.path[:] = installed
    sys.path_importer_cache.clear()

with suppress(ImportError):  # one test's Python has no libraries
    import pandas  # noqa: F401
    import pyarrow.parquet  # noqa: F401
    import pyspark.ml.linalg  # noqa: F401

    # Spark gives the second variable only to the daemon that runs UDFs, not to that of RDDs.
    if {"IMPORT_TENSORFLOW", "SPARK_SIMPLIFIED_TRACEBACK"} <= os.environ.keys():
        from sparktf.backends.tensorflow.scoring.importing import import_tensorflow

        import_tensorflow(use_gpu=False, is_local=True)

from pyspark import daemon  # noqa: E402

daemon.manager()
