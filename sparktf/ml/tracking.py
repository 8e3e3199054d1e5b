"""Logs a fit to MLflow from the driver, for `autolog` and in place of Keras's MlflowCallback."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from sparktf.backends.trained import Trained
from sparktf.cluster.protocol import Event
from sparktf.engine.request import FitRequest
from sparktf.ml import tuning
from sparktf.ml.background import Background

_LOG = logging.getLogger("sparktf")
_LONGEST_PARAM = 500
_CALLBACK_MODULES = ("mlflow.keras.callback", "mlflow.tensorflow.callback")
_FIT_TAG = "sparktf.fit"  # the tag of a run that a fit has logged to
_UNLOGGED = ("store",)  # its URI may hold a secret

logs_every_fit = False


def active_run_id() -> str | None:
    run = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
    return run.info.run_id if run else None


class Untracked:
    def watching(self, request: FitRequest) -> FitRequest:
        return request

    def finish(self, history: Mapping[str, list[Any]], trained: Trained) -> None:
        pass


@contextmanager
def of_fit(
    request: FitRequest, params: Mapping[str, Any], is_tuned: bool, parent: str | None
) -> Iterator[Untracked]:
    callback = next(filter(_is_mlflows, request.callbacks), None)
    if not (logs_every_fit or callback):
        yield Untracked()
        return
    run, background = _Run(active_run_id() or parent), Background()
    background.submit(partial(run.begin, is_tuned, request.title))
    status = "FAILED"
    try:
        yield _Tracker(run, background, params, callback)
        status = "FINISHED"
    finally:
        background.submit(partial(run.end, status))
        background.finish()
        if not background.has_failed:
            run.note_as_last(status)


class _Run:
    """The MLflow run that a fit logs to.

    It is the caller's run for its first fit, a child of that for any other, or else a new one.
    """

    client: Any
    id: str

    def __init__(self, caller: str | None) -> None:
        self._caller = caller

    def begin(self, is_tuned: bool, name: str) -> None:
        import mlflow

        client = self.client = mlflow.MlflowClient()
        if self._caller is None:
            with mlflow.start_run(run_name=name or None) as run:  # it knows the active experiment
                self.id = run.info.run_id
            client.update_run(self.id, status="RUNNING")
            return
        caller = client.get_run(self._caller)
        if is_tuned or _FIT_TAG in caller.data.tags:
            experiment, tags = caller.info.experiment_id, {"mlflow.parentRunId": self._caller}
            self.id = client.create_run(experiment, tags=tags, run_name=name or None).info.run_id
        else:
            self.id = self._caller
            client.set_tag(self.id, _FIT_TAG, "true")

    def end(self, status: str) -> None:
        if self.id != self._caller:
            self.client.set_terminated(self.id, status)

    def note_as_last(self, status: str) -> None:
        """Makes a new run the `mlflow.last_active_run` of this thread, since each has its own."""
        import mlflow

        if self._caller is None:
            with suppress(Exception):
                mlflow.start_run(self.id)
                mlflow.end_run(status)

    def log_metrics(self, numbers: Mapping[str, float], step: int, milliseconds: int) -> None:
        from mlflow.entities import Metric

        named = {_allowed(name): value for name, value in numbers.items()}
        self.client.log_batch(self.id, [Metric(*x, milliseconds, step) for x in named.items()])

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Logs the params that the run lacks. MLflow refuses a new value for a logged one."""
        from mlflow.entities import Param

        before = self.client.get_run(self.id).data.params
        texts = {_allowed(name): _text(each) for name, each in params.items() if each is not None}
        new = [Param(name, text) for name, text in texts.items() if name not in before]
        self.client.log_batch(self.id, params=new)

    def log_summary(self, text: str) -> None:
        self.client.log_text(self.id, text, "model_summary.txt")


class _Tracker(Untracked):
    def __init__(
        self, run: _Run, background: Background, params: Mapping[str, Any], callback: Any
    ) -> None:
        self._run, self._submit, self._callback = run, background.submit, callback
        self._every_steps = getattr(callback, "log_every_n_steps", None)
        self._submitted: set[int] = set()
        self._logged: set[int] = set()
        if logs_every_fit:
            flat = {f"config.{key}": value for key, value in params["config"].items()}
            self._submit(partial(run.log_params, {**params, **flat, **dict.fromkeys(_UNLOGGED)}))

    def watching(self, request: FitRequest) -> FitRequest:
        others = [each for each in request.callbacks if not _is_mlflows(each)]
        return replace(request, callbacks=others, on_progress=self._note)

    def finish(self, history: Mapping[str, list[Any]], trained: Trained) -> None:
        if not self._every_steps:
            # A worker that was lost may not have reported its last epochs, or a call has failed.
            epochs = max(map(len, history.values()), default=0)
            for epoch in range(epochs):
                logs = {name: each[epoch] for name, each in history.items() if epoch < len(each)}
                self._log_metrics(logs, epoch)
        if self._callback is not None:
            try:
                self._describe(trained.load_keras_model(optimizer_state=False))
            except Exception as error:  # as for a model with several optimizers
                _LOG.warning("Could not describe the model for MLflow: %s", error)

    def _note(self, event: Event) -> None:
        if self._every_steps and event["point"] in ("steps", "epoch"):
            step = event["epoch"] * event["steps"] + event["step"]
            if step >= max(self._submitted, default=0) + self._every_steps:
                self._log_metrics(event["logs"], step)
        elif event["point"] == "epoch":
            self._log_metrics(event["logs"], event["epoch"])

    def _log_metrics(self, logs: Mapping[str, Any], step: int) -> None:
        now = int(time.time() * 1000)
        numbers = {name: value for name, value in logs.items() if isinstance(value, int | float)}

        def log_once() -> None:
            if step not in self._logged:
                self._run.log_metrics(numbers, step, now)
                self._logged.add(step)

        self._submitted.add(step)
        self._submit(log_once)

    def _describe(self, model: Any) -> None:
        """Logs the optimizer's settings and the model's summary, as MLflow's callback does."""
        settings = {f"optimizer_{name}": x for name, x in model.optimizer.get_config().items()}
        self._submit(partial(self._run.log_params, settings))
        lines: list[str] = []
        model.summary(print_fn=lambda line, **_: lines.append(line))
        self._submit(partial(self._run.log_summary, "\n".join(lines)))


def _allowed(name: str) -> str:
    """Returns a name with only the characters that MLflow allows.

    MLflow refuses a whole batch for one name such as recall@10.
    """
    return re.sub(r"[^\w./ -]", "_", name.replace("@", "_at_"))


def _is_mlflows(callback: object) -> bool:
    kind = type(callback)
    return kind.__module__ in _CALLBACK_MODULES and kind.__name__.lower() == "mlflowcallback"


def _text(value: Any) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(_text, value))}]"[:_LONGEST_PARAM]
    is_plain = isinstance(value, str | int | float | Mapping)
    return (
        str(value)[:_LONGEST_PARAM] if is_plain else tuning.name_of(value) or type(value).__name__
    )
