"""Makes the job that evaluates a model on TensorFlow."""

from dataclasses import replace

import keras

from sparktf.backends.tensorflow.copying import user_code
from sparktf.backends.tensorflow.copying.source import ModelSource
from sparktf.backends.tensorflow.driver.shared_function import SharedFunction, to_screen_with
from sparktf.backends.tensorflow.patches.checks import check_keras_and_tensorflow
from sparktf.backends.tensorflow.proof.expectation import Expectation
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.signature import own_methods
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.worker.jobs import EvaluateJob
from sparktf.backends.tensorflow.worker.startup import PRELOAD
from sparktf.backends.tensorflow.worker.streams import Reading
from sparktf.backends.trained import Trained
from sparktf.engine import evaluation
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.model.libraries import switches
from sparktf.model.saved import files
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.store.location import Location


class Evaluator(evaluation.Evaluator):
    preload = PRELOAD

    def __init__(
        self,
        source: ModelSource,
        model: keras.Model,
        signature: Signature,
        preprocess: SavedPreprocess | None = None,
    ) -> None:
        """`model` is the one that `source` has a snapshot of, or one that it has built."""
        check_keras_and_tensorflow()
        self._source, self._model, self._preprocess = source, model, preprocess
        self.signature, self.variables = signature, switches()

    def to_screen_with(self, rows: Rows, request: Request) -> SharedFunction | None:
        return to_screen_with(rows.spark, self.signature, self._preprocess, request)

    def job(self, targets: Targets, reading: Reading, file: Location) -> EvaluateJob:
        source, model, preprocess = self._source, self._model, self._preprocess
        batches = BatchSpecs.of(model, self.signature, preprocess, targets)
        own_methods.check_override(model, "evaluate", batches.specs["test_step"])
        expected = Expectation.of(model, batches.only("test_step"), chosen=source.driver_settings)
        code = user_code.PackedCode(source, model).send(file, adapted=None)
        return EvaluateJob(code, preprocess, self.signature, targets, reading, expected, batches)


def evaluator_of(trained: Trained, signature: Signature, request: Request) -> Evaluator:
    given = trained.to_train_on(optimizer_state=False)
    source, model = ModelSource.with_model(given, {})
    evaluation.check_compiled(model)
    # The settings that it was trained with are part of `transform`'s graph too.
    source = replace(source, driver_settings=trained.notes.settings or source.driver_settings)
    preprocess = (
        SavedPreprocess(trained.packed(files.PREPROCESS)) if trained.has_preprocess else None
    )
    return Evaluator(source, given if source.snapshot else model, signature, preprocess)
