"""Finds the zone of a time that MLflow has passed on without one."""

import os
import sys
import traceback

import pandas as pd

# Spark gives a UDF's process such variables, and a server that it starts inherits them.
_IS_IN_UDF = any(name.startswith("PYTHON_WORKER_FACTORY_") for name in os.environ)


def with_zone(moment: pd.Timestamp) -> pd.Timestamp:
    """Adds the Spark session's zone to a time without one, if this process runs a UDF.

    Spark gives a UDF the time on the session's clock. Elsewhere no zone means UTC.
    """
    if moment.tzinfo or not _IS_IN_UDF:
        return moment
    if zone := _session_zone():
        placed = moment.tz_localize(zone, ambiguous="NaT")
        if placed is not pd.NaT:
            return placed
    raise ValueError(
        f"Spark has passed the time {moment} without its zone, and it is not known which moment "
        "that is. Give the UDF unix_micros(column) in place of the column."
    )


def _session_zone() -> str | None:
    """Returns the zone to which Spark's worker, further up this stack, has converted the times.

    A task's properties have it only if it was set. By default it is that of the driver's JVM.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.endswith(os.path.join("pyspark", "worker.py")):
            newer = getattr(frame.f_locals.get("runner_conf"), "timezone", None)
            older = getattr(frame.f_locals.get("serializer"), "_timezone", None)
            if zone := newer or older:
                return zone
    task = sys.modules["pyspark"].TaskContext.get() if "pyspark" in sys.modules else None
    return task and task.getLocalProperty("spark.sql.session.timeZone")
