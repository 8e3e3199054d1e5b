"""What a worker process does for `fit` and for `evaluate`."""

import os
import time
from dataclasses import dataclass
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.collectives.connecting import connect
from sparktf.backends.tensorflow.collectives.tensors import TensorCollectives
from sparktf.backends.tensorflow.copying.user_code import SentCode
from sparktf.backends.tensorflow.proof.expectation import Expectation
from sparktf.backends.tensorflow.saved import writing
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.signature import tensors
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step.compilation import overlap_beats_xla
from sparktf.backends.tensorflow.worker.assembly import Assembly
from sparktf.backends.tensorflow.worker.nan_rows import first_nan_row
from sparktf.backends.tensorflow.worker.step_guard import TracedStepGuard
from sparktf.backends.tensorflow.worker.streams import Reading, open_readers
from sparktf.cluster.worker import Worker
from sparktf.copying.seeds import Randomness
from sparktf.copying.state import ModelState
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile
from sparktf.training.loop import Loop
from sparktf.training.metrics import jsonable
from sparktf.training.not_finite import NotFiniteError
from sparktf.training.outcome import FitOutcome, pack_result
from sparktf.training.plans import LoopPlan


@dataclass(frozen=True)
class FitJob:
    code: SentCode  # opened late: unpickling may run TensorFlow, which must be connected first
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
        packed = pack_result(directory, self.result)
        state = SealedFile.write(self.state, ModelState.of(model).packed) if self.state else None
        return FitOutcome(history, packed, state, time.monotonic() - began)

    def train(
        self, worker: Worker, collectives: TensorCollectives
    ) -> tuple[keras.Model, tensors.Preprocess | None, dict[str, list[Any]]]:
        self.code.library.utils.set_random_seed(self.seed)
        code = self.code.open()
        model, preprocess = code.model, code.preprocess
        self.expected.check(model, preprocess)
        self.randomness.adopt(model, preprocess)
        tf.random.set_seed(self.seed)
        described = model, self.signature, self.targets, self.batches, preprocess
        workers = collectives, worker.resources.num_workers
        assembly = Assembly(*described, *workers, self.exact, self.seed)
        auto_xla = self.auto_xla and not (self.overlaps and overlap_beats_xla(collectives))
        parts = assembly.for_training(*open_readers(self.reading, collectives), auto_xla)
        try:
            loop = Loop(worker, self.loop, collectives, *parts, code.callbacks)
            guard = TracedStepGuard(model, self.batches, bool(code.callbacks))
            return model, preprocess, loop.run(guard)
        except NotFiniteError as error:
            untrained = self.code.open().model
            in_graph = preprocess and tensors.in_graph(preprocess)
            own = first_nan_row(untrained, self.signature, in_graph, parts[1].last_batches())
            raise error.explained(collectives.gather_objects(own)) from None


@dataclass(frozen=True)
class EvaluateJob:
    code: SentCode
    preprocess: SavedPreprocess | None
    signature: Signature
    targets: Targets
    reading: Reading
    expected: Expectation
    batches: BatchSpecs

    def __call__(self, worker: Worker) -> dict[str, Any]:
        with connect(worker) as collectives:
            model = self.code.open().model
            self.expected.check(model)
            described = model, self.signature, self.targets, self.batches, self.preprocess
            assembly = Assembly(*described, collectives, worker.resources.num_workers)
            reader, _ = open_readers(self.reading, collectives)
            runner = assembly.for_evaluation(reader)
            for _ in runner.run(0, reader.schedule.steps):
                pass
            return jsonable(runner.logs())
