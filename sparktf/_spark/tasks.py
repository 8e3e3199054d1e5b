"""Runs sparktf's functions in Spark tasks, and brings their errors back without the JVM's trace."""

import pickle
import re
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import metadata
from typing import Any

import cloudpickle
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

import sparktf
from sparktf import _backend, _store_access
from sparktf._spark import compat, udfs
from sparktf.errors import SparkTFError

Task = Callable[[Iterator[Any]], Iterator[Any]]

_MOST_TASKS = 2000
_MARKED = re.compile(r"<sparktf>(.*?)</sparktf>", re.S)
# Spark's worker imports these itself, before `checked` can run.
_NO_ARROW = re.compile(r"No module named '(pyarrow|pandas|numpy)'")


def checked(task: Task, libraries: bool = True) -> Task:
    """Wraps `task` so that it first compares the executor's environment with the driver's.

    The wrapper is pickled by value and refers to nothing in sparktf, so it runs, and can say so,
    where sparktf is missing. `libraries=False` is for tasks that do not need Keras.
    """
    payload = cloudpickle.dumps(task)
    own_version = sparktf.__version__
    distributions = _backend.libraries() if libraries else {}

    def version_of(names: tuple[str, ...]) -> str | None:
        for name in names:
            with suppress(metadata.PackageNotFoundError):
                return metadata.version(name)
        return None

    expected = {library: version_of(names) for library, names in distributions.items()}

    def run(batches: Iterator[Any]) -> Iterator[Any]:
        import socket

        def refuse(library: str, found: str | None, wanted: str) -> RuntimeError:
            problem = f"has {library} {found}" if found else f"has no {library}"
            return RuntimeError(
                f"<sparktf>The executor on {socket.gethostname()} {problem} in {sys.executable}, "
                f"and the driver has {wanted}. Install the same versions there, or point "
                "PYSPARK_PYTHON at an environment that has them.</sparktf>"
            )

        try:
            from sparktf import __version__ as found_version
        except ImportError:
            raise refuse("sparktf", None, own_version) from None
        if found_version != own_version:
            raise refuse("sparktf", found_version, own_version)
        for library, wanted in expected.items():
            found = version_of(distributions[library])
            if wanted and (found or "").split(".")[:2] != wanted.split(".")[:2]:
                raise refuse(library, found, wanted)
        yield from pickle.loads(payload)(batches)

    return run


def mapped(
    frame: DataFrame, function: Task, schema: str, barrier: bool = False, libraries: bool = True
) -> DataFrame:
    """`mapInArrow`, for a function that may use the store. A SparkAction reports its errors."""
    settings, tokens = _store_access.current(), _store_access.tokens()

    def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        _store_access.adopt(settings)
        _store_access.adopt_tokens(tokens)
        try:
            yield from function(batches)
        except SparkTFError as error:
            # In two pieces, or the traceback's quote of this line would look like a message.
            raise RuntimeError("<spark" + f"tf>{error}</sparktf>") from None

    with udfs.without_pandas_warning():
        return frame.mapInArrow(checked(task, libraries), schema, barrier=barrier)


class SparkAction:
    """Calls `function` on each partition's Arrow batches, in the background."""

    def __init__(
        self,
        frame: DataFrame,
        function: Callable[[Iterator[pa.RecordBatch]], Any],
        description: str,
        barrier: bool = False,
        libraries: bool = True,
    ) -> None:
        def task(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield pa.record_batch([pa.array([pickle.dumps(function(batches))])], names=["result"])

        self._spark = frame.sparkSession
        self._tag = f"sparktf-{uuid.uuid4().hex}"
        self._results: list[Any] = []
        self._error: Exception | None = None
        # Not Thread.join: once that is interrupted, Python before 3.13 takes the thread for dead.
        self._ended = threading.Event()
        self.tokens = _store_access.tokens()  # the tasks' are these or newer
        results = mapped(frame, task, "result binary", barrier, libraries)

        def collect() -> None:
            try:
                self._results = [pickle.loads(row.result) for row in results.collect()]
            except Exception as error:
                self._error = error
            self._ended.set()

        compat.start_tagged(self._spark, self._tag, description, collect)

    def wait(self, seconds: float) -> bool:
        """Waits at most `seconds`, and returns whether the job has ended."""
        return self._ended.wait(seconds)

    def results_so_far(self) -> list[Any]:
        """Returns the results without waiting. They are empty unless the job has ended well."""
        return self._results

    def cancel(self) -> None:
        # Repeated, because a job that has not been submitted yet cannot be cancelled.
        for _ in range(20):
            if self.wait(0):
                return
            with suppress(Exception):  # a stopped SparkContext has nothing left to cancel
                compat.cancel_tagged(self._spark, self._tag)
            self.wait(0.5)

    def result(self) -> list[Any]:
        """Waits for the job, and returns one value for each partition, in order.

        An interrupt cancels the job.
        """
        try:
            while not self.wait(0.5):
                pass
        finally:
            self.cancel()
        if self._error is None:
            return self._results
        # The traceback quotes source lines too, so the message is the last match.
        marked = _MARKED.findall(str(self._error))
        if marked:
            raise SparkTFError(marked[-1]) from None
        if missing := _NO_ARROW.search(str(self._error)):
            raise SparkTFError(
                f"The Python that runs Spark's tasks has no {missing[1]}. Before Spark starts, "
                "point PYSPARK_PYTHON at an environment with sparktf; on one machine, at "
                f"{sys.executable}."
            ) from None
        raise self._error


def numbered(spark: SparkSession, count: int) -> DataFrame:
    """The numbers below `count`, with a task for each unless they are very many."""
    return spark.range(0, count, 1, min(count, _MOST_TASKS))
