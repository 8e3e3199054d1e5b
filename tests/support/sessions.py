"""A JVM runs one SparkContext at a time, so tests share it and restart it only when they must."""

from pathlib import Path

from pyspark.sql import SparkSession

from tests.support.servers import QUICK_JVM

BASE_CONF = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.sql.shuffle.partitions": "4",
    "spark.driver.memory": "2g",
    "spark.driver.extraJavaOptions": QUICK_JVM,
    "spark.executor.extraJavaOptions": QUICK_JVM,
}
_OWN_DAEMON = {
    "spark.python.daemon.module": "tests.support.python_daemon",
    "spark.executorEnv.PYTHONPATH": f"{Path(__file__).parents[2]}:{Path(__file__).parent}/plugins",
}


class Sessions:
    def __init__(self):
        self._session = None
        self._key = None

    def get(self, master="local[3]", conf=None):
        if conf is None:
            conf = {"spark.executorEnv.IMPORT_TENSORFLOW": "yes"}
        key = (master, _OWN_DAEMON | conf)
        if key != self._key or self._session.sparkContext._jsc is None:
            self.stop()
            builder = SparkSession.builder.master(master).config(map=BASE_CONF | key[1])
            self._session, self._key = builder.getOrCreate(), key
        return self._session

    def stop(self):
        if self._session is not None:
            jvm = self._session._jvm
            self._session.stop()
            # The first session's confs become system properties, which later ones would inherit.
            for name in self._key[1]:
                jvm.System.clearProperty(name)
        self._session = self._key = None
