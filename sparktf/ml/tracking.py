"""Logs a fit to MLflow from the driver, for `autolog` and in place of Keras's MlflowCallback."""

import logging
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from sparktf.cluster.protocol import Event
from sparktf.engine.request import FitRequest
from sparktf.ml import tuning
from sparktf.model.saved.trained_model import TrainedModel

_LOG = logging.getLogger("sparktf")
_LONGEST_PARAM = 500
_CALLBACK_HOMES = ("mlflow.keras.callback", "mlflow.tensorflow.callback")
_UNLOGGED = ("store",)  # its URI may hold a secret

logs_every_fit = False


def active_run_id() -> str | None:
    run = sys.modules["mlflow"].active_run() if "mlflow" in sys.modules else None
    return run.info.run_id if run else None


class Untracked:
    def watching(self, request: FitRequest) -> FitRequest:
        return request

    def finish(self, history: Mapping[str, list[Any]], trained: TrainedModel) -> None:
        pass


@contextmanager
def of_fit(
    request: FitRequest, params: Mapping[str, Any], is_tuned: bool, parent: str | None
) -> Iterator[Untracked]:
    """In the caller's run. A tuner's fit gets a child of that, and a fit outside any its own."""
    callback = next(filter(_is_mlflows, request.callbacks), None)
    if not (logs_every_fit or callback):
        yield Untracked()
        return
    import mlflow

    client, caller = mlflow.MlflowClient(), active_run_id() or parent
    if caller and not is_tuned:
        yield _Tracker(client, caller, params, callback)
        return
    run, status = _create_run(client, caller, request.title), "FAILED"
    try:
        yield _Tracker(client, run, params, callback)
        status = "FINISHED"
    finally:
        with _only_warning():
            client.set_terminated(run, status)


def _create_run(client: Any, parent: str | None, name: str) -> str:
    import mlflow

    if parent is None:
        with mlflow.start_run(run_name=name or None) as run:  # it knows the active experiment
            pass
        client.update_run(run.info.run_id, status="RUNNING")
        return run.info.run_id
    experiment, tags = client.get_run(parent).info.experiment_id, {"mlflow.parentRunId": parent}
    return client.create_run(experiment, tags=tags, run_name=name or None).info.run_id


class _Tracker(Untracked):
    def __init__(self, client: Any, run: str, params: Mapping[str, Any], callback: Any) -> None:
        self._client, self._run, self._callback = client, run, callback
        self._every_steps = getattr(callback, "log_every_n_steps", None)
        self._logged: set[int] = set()
        if logs_every_fit:
            flat = {f"config.{key}": value for key, value in params["config"].items()}
            self._log_params({**params, **flat, **dict.fromkeys(_UNLOGGED)})

    def watching(self, request: FitRequest) -> FitRequest:
        others = [each for each in request.callbacks if not _is_mlflows(each)]
        return replace(request, callbacks=others, on_progress=self._note)

    def finish(self, history: Mapping[str, list[Any]], trained: TrainedModel) -> None:
        if not self._every_steps:
            # A worker that was lost may not have reported its last epochs.
            epochs = max(map(len, history.values()), default=0)
            for epoch in range(epochs):
                logs = {name: each[epoch] for name, each in history.items() if epoch < len(each)}
                self._log_metrics(logs, epoch)
        if self._callback is not None:
            with _only_warning():
                self._describe(trained.load_keras_model(optimizer_state=False))

    def _note(self, event: Event) -> None:
        if self._every_steps and event["point"] in ("steps", "epoch"):
            step = event["epoch"] * event["steps"] + event["step"]
            if step >= max(self._logged, default=0) + self._every_steps:
                self._log_metrics(event["logs"], step)
        elif event["point"] == "epoch":
            self._log_metrics(event["logs"], event["epoch"])

    def _log_metrics(self, logs: Mapping[str, Any], step: int) -> None:
        from mlflow.entities import Metric

        if step in self._logged:
            return
        now = int(time.time() * 1000)
        numbers = {name: value for name, value in logs.items() if isinstance(value, int | float)}
        with _only_warning():
            self._client.log_batch(
                self._run, [Metric(*each, now, step) for each in numbers.items()]
            )
            self._logged.add(step)

    def _log_params(self, params: Mapping[str, Any]) -> None:
        from mlflow.entities import Param

        texts = {name: _text(value) for name, value in params.items() if value is not None}
        with _only_warning():
            before = self._client.get_run(self._run).data.params
            if changed := [name for name in texts if before.get(name, texts[name]) != texts[name]]:
                advice = "The MLflow run keeps an earlier fit's %s. Start a run for each fit."
                _LOG.warning(advice, ", ".join(changed))
            new = [Param(name, text) for name, text in texts.items() if name not in before]
            self._client.log_batch(self._run, params=new)

    def _describe(self, model: Any) -> None:
        """As the callback does."""
        settings = model.optimizer.get_config()
        self._log_params({f"optimizer_{name}": value for name, value in settings.items()})
        lines: list[str] = []
        model.summary(print_fn=lambda line, **_: lines.append(line))
        self._client.log_text(self._run, "\n".join(lines), "model_summary.txt")


def _is_mlflows(callback: object) -> bool:
    kind = type(callback)
    return kind.__module__ in _CALLBACK_HOMES and kind.__name__.lower() == "mlflowcallback"


def _text(value: Any) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(_text, value))}]"[:_LONGEST_PARAM]
    is_plain = isinstance(value, str | int | float | Mapping)
    return (
        str(value)[:_LONGEST_PARAM] if is_plain else tuning.name_of(value) or type(value).__name__
    )


@contextmanager
def _only_warning() -> Iterator[None]:
    """A tracking server that fails must not cost the fit."""
    try:
        yield
    except Exception as error:
        _LOG.warning("Could not log to MLflow: %s", error)
