"""What a worker process does for `fit` and for `evaluate`."""

import os
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from sparktf.cluster.protocol import LARGEST_CARRIED_BYTES
from sparktf.cluster.worker import Worker
from sparktf.collectives.connecting import connect
from sparktf.collectives.operations import Collectives
from sparktf.model.copying.seeds import Randomness
from sparktf.model.copying.state import ModelState
from sparktf.model.copying.user_code import SentParcel
from sparktf.model.proof.expectation import Expectation
from sparktf.model.saved import files, writing
from sparktf.model.saved.saved_preprocess import SavedPreprocess
from sparktf.model.signature import Signature, tensors
from sparktf.model.signature.batch_specs import BatchSpecs
from sparktf.model.signature.targets import Targets
from sparktf.store.failures import FullError
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile
from sparktf.training.assembly import Assembly
from sparktf.training.loop import Loop
from sparktf.training.metrics import jsonable
from sparktf.training.not_finite import NotFiniteError, first_nan_row
from sparktf.training.plans import LoopPlan
from sparktf.training.step.compilation import overlap_beats_xla
from sparktf.training.streams import Reading, open_readers


@dataclass(frozen=True)
class FitOutcome:
    history: dict[str, list[Any]]
    model: SealedFile | bytes | None = None  # packed; as bytes if the store had no room for it
    state: SealedFile | None = None
    saving_seconds: float = 0


@dataclass(frozen=True)
class FitJob:
    code: SentParcel  # opened late: unpickling may run TensorFlow, which must be connected first
    signature: Signature
    targets: Targets
    reading: Reading
    loop: LoopPlan
    seed: int
    randomness: Randomness
    expected: Expectation
    batches: BatchSpecs  # of all steps, also those that this fit does not take
    exact: bool
    auto_xla: bool
    overlaps: bool  # whether to send some gradients while others are computed
    result: Location  # for the packed model
    state: Location | None = None  # for a ModelState

    def __call__(self, worker: Worker) -> FitOutcome:
        if self.overlaps and worker.size > 1 and os.environ["TF_NUM_INTEROP_THREADS"] == "1":
            # One thread waits for the network as the other computes. A small model it slows down.
            tf.config.threading.set_inter_op_parallelism_threads(2)
        with connect(worker) as collectives:
            model, preprocess, history = self.train(worker, collectives)
        if worker.rank != 0:
            return FitOutcome(history)
        began, directory = time.monotonic(), worker.scratch / "trained"
        writing.write_model(model, self.signature, preprocess, self.batches, directory)
        packed = self._hand_in(directory)
        state = SealedFile.write(self.state, ModelState.of(model).packed) if self.state else None
        return FitOutcome(history, packed, state, time.monotonic() - began)

    def _hand_in(self, directory: Path) -> SealedFile | bytes:
        try:
            return SealedFile.write_with(self.result, partial(files.pack, directory))
        except FullError:
            if files.size(directory) > LARGEST_CARRIED_BYTES:
                raise
            return files.packed(directory)

    def train(
        self, worker: Worker, collectives: Collectives
    ) -> tuple[keras.Model, tensors.Preprocess | None, dict[str, list[Any]]]:
        self.code.library.utils.set_random_seed(self.seed)
        code = self.code.open()
        model, preprocess = code.model, code.preprocess
        self.expected.check(model, preprocess)
        self.randomness.adopt(model, preprocess)
        tf.random.set_seed(self.seed + worker.rank)
        in_graph = preprocess and tensors.in_graph(preprocess)
        augmenting = preprocess if preprocess and tensors.takes_training(preprocess) else None
        assembly = Assembly(
            model, self.signature, self.targets, in_graph, collectives, self.exact, augmenting
        )
        auto_xla = self.auto_xla and not (self.overlaps and overlap_beats_xla(collectives))
        parts = assembly.for_training(*open_readers(self.reading, collectives), auto_xla)
        try:
            loop = Loop(worker, self.loop, collectives, *parts, code.callbacks)
            return model, preprocess, loop.run(self.batches.only("train_step"))
        except NotFiniteError as error:
            untrained = self.code.open().model
            own = first_nan_row(untrained, self.signature, in_graph, parts[1].last_batches())
            raise error.explained(collectives.gather_objects(own)) from None


@dataclass(frozen=True)
class EvaluateJob:
    code: SentParcel
    preprocess: SavedPreprocess | None
    signature: Signature
    targets: Targets
    reading: Reading
    expected: Expectation

    def __call__(self, worker: Worker) -> dict[str, Any]:
        with connect(worker) as collectives:
            model = self.code.open().model
            self.expected.check(model)
            assembly = Assembly(model, self.signature, self.targets, self.preprocess, collectives)
            reader, _ = open_readers(self.reading, collectives)
            runner = assembly.for_evaluation(reader)
            for _ in runner.run(0, reader.schedule.steps):
                pass
            return jsonable(runner.logs())
