"""`run` and `run_tensorflow_script`: the driver's side."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from pyspark.sql import SparkSession

from sparktf import _options as to
from sparktf import _pickling
from sparktf._spark import sessions
from sparktf.cluster import preflight, security
from sparktf.cluster.launcher import launch
from sparktf.cluster.output import show_output
from sparktf.cluster.protocol import Event, Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.errors import SparkTFError
from sparktf.scripts import handover
from sparktf.scripts.jobs import PRELOAD, FunctionJob, ScriptJob
from sparktf.scripts.main_module import decode_script
from sparktf.staging.stager import Stager
from sparktf.store.locating import resolve_store
from sparktf.store.workspace import open_workspace

_RETRIES = 2


def run(
    fn: Callable[..., Any],
    *,
    num_workers: int,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    use_gpu: bool = False,
    **unknown: Any,
) -> list[Any]:
    """Calls a function on each of several workers, with TF_CONFIG set for a strategy of its own.

    Args:
        fn: The function. It is pickled, with all that it refers to.
        num_workers: How many Spark tasks call it.
        args: Its positional arguments.
        kwargs: Its keyword arguments.
        use_gpu: Whether each worker uses the GPU that Spark assigned to its task.

    Returns:
        What each worker's call returned, by rank.

    Example::

        histories = sparktf.run(train, num_workers=4, kwargs={"epochs": 3})
    """
    to.refuse_unknown(run, unknown)
    if not callable(fn):
        raise SparkTFError(
            f"run needs a function, not {type(fn).__name__}. For a file, use run_tensorflow_script."
        )
    if not isinstance(args, list | tuple) or not isinstance(kwargs, Mapping | None):
        raise SparkTFError("args must be a tuple or a list, and kwargs a dict.")
    num_workers = to.required("num_workers", to.whole(1), num_workers)
    use_gpu = to.required("use_gpu", to.flag, use_gpu)
    call = _pickling.dumps((fn, args, dict(kwargs or {})), "the function and its arguments")
    spark = sessions.running() or sessions.start({})
    resources = security.with_transport(spark, Resources(num_workers, use_gpu))
    preflight.check_cluster(spark, resources)
    warm = WarmPlan.of(spark, resources, PRELOAD)
    with open_workspace(resolve_store(spark, None)) as workspace:
        description = f"sparktf: {getattr(fn, '__name__', 'function')}"
        return launch(spark, workspace, FunctionJob(call), resources, _show, description, warm)


def run_tensorflow_script(
    script: str | os.PathLike[str] | IO[Any],
    n_workers: int,
    *,
    data: Mapping[str, Any] | None = None,
    gpu: bool | None = False,
    command_argv: Sequence[str] | None = None,
    retry_when_fail: bool = False,
    session: SparkSession | None = None,
    **unknown: Any,
) -> dict[str, str]:
    """Runs a script as `__main__` on each of several workers, with TF_CONFIG set.

    Args:
        script: The path of a Python file, or an open file.
        n_workers: How many Spark tasks run it.
        data: Globals for the script: arrays, pandas values or Spark DataFrames.
        gpu: Whether each worker uses the GPU that Spark assigned to its task.
        command_argv: The script's `sys.argv[1:]`.
        retry_when_fail: Whether to start all workers again after a failure, up to twice.
        session: The SparkSession; by default the running one.

    Returns:
        A dict whose "status" is "ok". A failure raises.

    Example::

        run_tensorflow_script("train.py", n_workers=2, data={"train": frame})
    """
    to.refuse_unknown(run_tensorflow_script, unknown)
    n_workers = to.required("n_workers", to.whole(1), n_workers)
    gpu = to.optional("gpu", to.flag, gpu) or False  # None is Mars's default
    retry_when_fail = to.required("retry_when_fail", to.flag, retry_when_fail)
    arguments = to.optional("command_argv", to.arguments, command_argv) or ()
    data = {} if data is None else data
    handover.check_data(data)
    name, source = _read(script)
    if session is not None and not hasattr(session, "createDataFrame"):
        raise SparkTFError(f"session must be a SparkSession, not {type(session).__name__}.")
    retries = _RETRIES if retry_when_fail else 0
    resources = Resources(n_workers, gpu, max_retries=retries, retry_errors=True)
    spark = session or sessions.running() or sessions.start({})
    resources = security.with_transport(spark, resources)
    preflight.check_cluster(spark, resources)
    warm = WarmPlan.of(spark, resources, PRELOAD)
    with open_workspace(resolve_store(spark, None)) as workspace:
        stager = Stager(workspace, warm.start if warm else None)
        job = ScriptJob(name, source, arguments, handover.hand_over(data, stager))
        launch(spark, workspace, job, resources, _show, f"sparktf: {name}", warm)
    return {"status": "ok"}


def _read(script: Any) -> tuple[str, str]:
    if hasattr(script, "read"):
        return "script.py", decode_script(script.read(), "The script")
    try:
        file = Path(script)
        return file.name, decode_script(file.read_bytes(), str(file))
    except (OSError, TypeError) as error:
        raise SparkTFError(
            f"script must be the path of a Python file, or an open file: {error}"
        ) from None


def _show(event: Event) -> None:
    show_output(event, verbose=True)
