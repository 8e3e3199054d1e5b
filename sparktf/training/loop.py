"""Keras's `fit` loop, for workers in step: epochs, validation, callbacks and checkpoints."""

import math
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import keras
import numpy as np

from sparktf.backends.base import StepGuard
from sparktf.cluster.protocol import PausedError
from sparktf.cluster.worker import Worker
from sparktf.errors import SparkTFError
from sparktf.exchange.collectives import Collectives
from sparktf.model import keras_versions
from sparktf.training import stopwatch
from sparktf.training.callbacks import Callbacks
from sparktf.training.metrics import jsonable
from sparktf.training.not_finite import NotFiniteError
from sparktf.training.outbox import Outbox
from sparktf.training.plans import LoopPlan
from sparktf.training.recovery import Cursor, Recovery
from sparktf.training.replica import Replica
from sparktf.training.stalls import StallWatch
from sparktf.training.step_runner import Pause, StepRunner

_REPORT_SECONDS = 0.25


class Loop:
    def __init__(
        self,
        worker: Worker,
        plan: LoopPlan,
        collectives: Collectives,
        replica: Replica,
        training: StepRunner,
        validation: StepRunner | None,
        callbacks: Sequence[keras.callbacks.Callback],
    ) -> None:
        self._worker, self._plan, self._collectives = worker, plan, collectives
        self._replica, self._model = replica, replica.model
        self._training, self._validation = training, validation
        self._tables = training.steps.tables
        self._steps = plan.steps_per_epoch or training.reader.schedule.steps
        self._outbox = Outbox(plan.outbox, worker.scratch / "outbox", worker.key)
        params = {"epochs": plan.epochs, "steps": self._steps}
        self._callbacks = Callbacks(
            callbacks, self._model, worker.rank, self._outbox, plan.files, **params
        )
        self._recovery = Recovery(
            plan.checkpoints,
            replica,
            training.reader,
            self._callbacks,
            collectives,
            worker,
            self._tables,
        )
        self._stalls = StallWatch(worker, plan.timeout)
        self._cursor = Cursor()
        self._rows = self._taken = 0  # and steps, in this start of the workers
        self._on = training.stopwatch.on
        self._hosts = collectives.gather_objects(socket.gethostname())
        values = sum(math.prod(each.shape) for each in self._model.trainable_weights)
        self._updated_values = values - self._tables.spared_values
        self._started = self._reported = time.monotonic()

    def run(self, guard: StepGuard) -> dict[str, list[Any]]:
        """Trains until the last epoch or a stop, and returns the history."""
        self._model.stop_training, self._guard = False, guard
        self._replica.use(self._training.steps)
        with self._stalls:
            try:
                return self._run()
            finally:
                self._recovery.finish()

    def _run(self) -> dict[str, list[Any]]:
        self._training.stopwatch.reset()
        with self._on("checkpoints"):
            self._begin()
        if self._worker.rank == 0:
            self._worker.emit("transport", name=self._collectives.name)
            self._worker.announce_pausable()
        self._report("begin")
        history = self._callbacks.history
        logs = {name: values[-1] for name, values in history.items()}
        while not self._is_over:
            logs = self._epoch()
        keras_versions.finalize_weights(self._model)
        with self._on("callbacks"):
            self._callbacks.list.on_train_end(logs)
            self._send_files(everything=True)
        self._replica.check_finite()
        self._report("end")
        return self._callbacks.history

    @property
    def _is_over(self) -> bool:
        return self._cursor.stopped or self._cursor.epoch >= self._plan.epochs

    def _begin(self) -> None:
        checkpoint = self._recovery.find()
        if checkpoint is None:
            with self._on("callbacks"):
                self._callbacks.begin()
            return
        self._cursor = Cursor(*(checkpoint.state[name] for name in ("epoch", "step", "stopped")))
        begun = self._cursor.epoch + bool(self._cursor.step)
        if begun > self._plan.epochs:
            raise SparkTFError(
                f"This run has reached epoch {begun}, and epochs={self._plan.epochs}. Raise "
                "epochs, or choose another run_id."
            )
        self._callbacks.restore_files(checkpoint.extras)
        self._callbacks.begin()
        if self._cursor.step:
            # What it does to the variables is in the checkpoint already, and is overwritten.
            self._callbacks.list.on_epoch_begin(self._cursor.epoch)
        self._recovery.restore(checkpoint)

    def _epoch(self) -> dict[str, Any]:
        cursor, callbacks = self._cursor, self._callbacks
        if not cursor.step:
            self._model.reset_metrics()
            with self._on("callbacks"):
                callbacks.list.on_epoch_begin(cursor.epoch)
        self._train()
        self._tables.catch_up()
        self._replica.merge_statistics()
        self._replica.check_agreement()
        logs = self._training.logs()
        if self._validation is not None:
            with self._on("validation"):
                found = self._validate(self._validation)
            logs |= {f"val_{name}": value for name, value in found.items()}
        with self._on("callbacks"):
            callbacks.list.on_epoch_end(cursor.epoch, logs)
            self._send_files()
        latest = {name: values[-1] for name, values in callbacks.history.items()}
        self._report("epoch", latest)
        is_asking = self._plan.asks_driver and self._worker.rank == 0
        with self._on("callbacks"):
            if is_asking and self._worker.ask("epoch", epoch=cursor.epoch, logs=latest):
                self._model.stop_training = True
            cursor.stopped = self._collectives.any(self._model.stop_training)
        cursor.epoch, cursor.step = cursor.epoch + 1, 0
        with self._on("checkpoints"):
            is_due = self._worker.rank == 0 and self._recovery.is_due_after_epoch(self._is_over)
            if self._collectives.any(is_due):
                self._save(last=self._is_over)
        return logs

    def _train(self) -> None:
        cursor, callbacks = self._cursor, self._callbacks
        every_steps = self._plan.checkpoints.every_steps
        every, before = every_steps, None
        if callbacks.each_train_batch:
            every = keras_versions.steps_per_execution(self._model)
            before = partial(self._between_steps, callbacks.list.on_train_batch_begin)
        if self._collectives.any(self._model.stop_training):  # Keras then stops after one call
            every = keras_versions.steps_per_execution(self._model)
        saved = cursor.step
        self._guard.check(is_first=not (cursor.epoch or cursor.step))
        for pause in self._training.run(
            cursor.step, self._steps, every, before, self._recovery.is_due
        ):
            self._stalls.note_step()
            self._taken += pause.step - cursor.step
            self._rows += pause.rows
            cursor.step = pause.step
            self._between_steps(callbacks.after_train_steps, pause.step - 1, dict(pause.logs))
            if callbacks.each_train_batch:
                self._guard.check(is_first=False)
                self._send_files()
            stops, reports = self._agree()
            if stops:
                self._model.stop_training = True
                return
            self._check_loss(pause)
            if reports:
                self._report("steps", pause.logs)
            due = pause.due or (every_steps and pause.step - saved >= every_steps)
            if due and pause.step < self._steps:
                with self._on("checkpoints"):
                    self._save()
                saved = pause.step

    def _between_steps(self, hook: Callable[..., None], *arguments: Any) -> None:
        """Calls a batch hook. The tables' rows catch up only if it uses a table, as few do."""
        may_use = self._callbacks.each_train_batch
        with self._on("callbacks"), self._tables.catching_up_on_use() if may_use else nullcontext():
            hook(*arguments)

    def _agree(self) -> tuple[bool, bool]:
        """Returns whether to stop, and whether to report."""
        is_time = time.monotonic() - self._reported > _REPORT_SECONDS
        own = [bool(self._model.stop_training), is_time, not self._tables.steps_behind]
        with self._on("exchange"):
            ((stops, reports, have_caught_up),) = self._collectives.sum_arrays([own])
        if have_caught_up:  # for a hook on one worker, so the others' bits would differ
            self._tables.catch_up()
        return bool(stops), bool(reports)

    def _save(self, last: bool = False) -> None:
        if self._recovery.save(self._cursor, last):
            self._send_files(everything=True)
            self._report("end")
            raise PausedError

    def _validate(self, validation: StepRunner) -> dict[str, Any]:
        callbacks, each_batch = self._callbacks.list, self._callbacks.each_test_batch
        model, reader = self._model, validation.reader
        model.stop_evaluating, start = False, reader.position
        callbacks.on_test_begin()
        if not self._cursor.epoch:
            self._guard.check_validation()
        model.reset_metrics()
        may_stop = each_batch or self._collectives.any(model.stop_evaluating)
        every = keras_versions.steps_per_execution(model)
        arguments = (every, callbacks.on_test_batch_begin) if may_stop else ()
        for pause in validation.run(0, reader.schedule.steps, *arguments):
            self._stalls.note_step()
            if may_stop:
                callbacks.on_test_batch_end(pause.step - 1, pause.logs)
                if self._collectives.any(model.stop_evaluating):
                    reader.seek(reader.schedule, start)
                    validation.steps.at_edge_of_pass()
                    break
        self._replica.rows_seen = 0
        logs = validation.logs()
        callbacks.on_test_end(logs)
        return logs

    def _check_loss(self, pause: Pause) -> None:
        for name, value in pause.logs.items():
            if name.endswith("loss") and not np.isfinite(value).all():
                when = f"in epoch {self._cursor.epoch + 1}, by step {pause.step}"
                raise NotFiniteError(f"The {name} became {value} {when}.")

    def _send_files(self, everything: bool = False) -> None:
        if self._plan.files and self._outbox.send(everything):
            self._worker.emit("files")

    def _report(self, point: str, logs: dict[str, Any] | None = None) -> None:
        """Sends the driver the progress and the workers' times. All must call it together."""
        with self._on("exchange"):
            readings = self._collectives.transport.gather(self._training.stopwatch.read())
        self._reported = time.monotonic()
        if self._worker.rank == 0:
            self._worker.emit(
                "progress",
                point=point,
                epoch=self._cursor.epoch,
                step=self._cursor.step,
                steps=self._steps,
                rows=self._rows,
                workers=self._collectives.size,
                seconds=self._reported - self._started,
                logs=jsonable(logs or {}),
                times=stopwatch.summary(readings, self._hosts),
                taken=self._taken,
                updated_values=self._updated_values,
            )
