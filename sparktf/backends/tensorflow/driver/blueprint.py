"""A fit's model on TensorFlow, from what the user gave to what the workers build."""

import gc
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras

from sparktf._spark import settings
from sparktf.backends.tensorflow import gpus, seeding
from sparktf.backends.tensorflow.copying import large_weights, user_code
from sparktf.backends.tensorflow.copying.custom_objects import closed_over
from sparktf.backends.tensorflow.copying.snapshot import VERSIONS
from sparktf.backends.tensorflow.copying.source import ModelSource, check_same_library
from sparktf.backends.tensorflow.driver.adaptation import Adaptation, with_stand_ins
from sparktf.backends.tensorflow.driver.shared_function import SharedFunction, to_screen_with
from sparktf.backends.tensorflow.fingerprint import (
    fingerprint_before_format_3,
    preprocess_fingerprint,
)
from sparktf.backends.tensorflow.isolation import in_own_thread
from sparktf.backends.tensorflow.patches.checks import check_keras_and_tensorflow
from sparktf.backends.tensorflow.proof.description import Description
from sparktf.backends.tensorflow.proof.expectation import Expectation, is_about_a_difference
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.backends.tensorflow.signature import fixed_batch, own_methods, planning, preprocessor
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step.gradient_buffers import takes_several_buffers
from sparktf.backends.tensorflow.worker.jobs import FitJob
from sparktf.backends.tensorflow.worker.startup import PRELOAD
from sparktf.batches.reader import ReadingPlan
from sparktf.columns.arrays import ColumnType
from sparktf.engine import blueprint, randomness
from sparktf.engine.blueprint import Plan, check_compiled
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable
from sparktf.model.fingerprint import fingerprint
from sparktf.model.libraries import switches
from sparktf.model.signature import Signature
from sparktf.staging.tables import Prepared
from sparktf.store.workspace import Workspace

_LOG = logging.getLogger("sparktf")
# Counted in one pass over the rows, so that more epochs continue the very same arithmetic.
_STEPS_WORTH_XLA = 200
_OUTSIDE = "adapt=True reaches only layers that the model makes in __init__ or is made of. "


class Blueprint(blueprint.Blueprint):
    preload = PRELOAD

    def __init__(self, rows: Rows, request: FitRequest) -> None:
        gpus.hide_from_driver()
        check_keras_and_tensorflow()
        self._randomness = randomness.of(request, seeding.is_program_seeded())
        super().__init__(rows, request)
        self.variables, given = switches(), request.model
        self._auto_xla = settings.flag(rows.spark, settings.AUTO_XLA, default=True)
        source, self.model = ModelSource.with_model(self.model_for(), request.config)
        self._as_given = source
        check_compiled(self.model)
        preprocessor.check_can_be_applied(self.model)
        self.fingerprint = fingerprint(self.model, request.config)
        self._adaptable, self._is_adapted = adaptable.without_state(self.model), False
        self.source = with_stand_ins(source, self.model)
        self._report_unreachable_layers(closed_over(request.preprocess))
        for callback in self.callbacks:
            check_same_library(self.model, callback)
        if request.adapt and self.source.is_legacy:
            raise SparkTFError(
                "adapt=True takes only Keras 3's layers. Call the adapt() of tf_keras's layers "
                "yourself, or give them their vocabularies, before the fit."
            )
        self.packed_code = self._packed(given)

    def makes_own_labels(self, types: Mapping[str, ColumnType]) -> bool:
        request = self.request
        return planning.makes_own_labels(
            self.model, request.feature_cols, request.preprocess, types
        )

    def signature(self, data: Prepared) -> Signature:
        request = self.request
        return planning.plan_training(
            self.source, self.model, request.feature_cols, request.preprocess, data, request.earlier
        )

    def check_state(self, signature: Signature) -> None:
        request = self.request
        if request.preprocess and not isinstance(request.preprocess, SavedPreprocess):
            planning.check_scoring_is_not_random(request.preprocess, signature)
        late = [each for each in adaptable.without_state(self.model) if each not in self._adaptable]
        self._report_unreachable_layers(late)
        # A model that trains on has learned to do without.
        if self._adaptable and not (request.adapt or request.earlier):
            Adaptation(self.source, signature, request.preprocess).report_missing_state()

    def to_screen_with(self, signature: Signature) -> SharedFunction | None:
        return to_screen_with(self.rows.spark, signature, self.request.preprocess, self.request)

    def identity(self, signature: Signature, run: Run) -> dict[str, str]:
        request, digest = self.request, self.fingerprint
        if run.recorded().get("format_version", 3) < 3:
            is_from_function = self.source.build is not None
            model = self._as_given.load() if is_from_function else request.model
            digest = fingerprint_before_format_3(model, request.config, is_from_function)
        return {"model": digest, **preprocess_fingerprint(request.preprocess, signature)}

    def settle(self, reading: ReadingPlan, total_steps: int, seed: int) -> None:
        counts = [each.rows for each in (reading.training, reading.validation) if each]
        workers = self.request.resources.num_workers
        fixed_batch.check(self.model, self.request.batch_size, workers, counts)
        if self.takes_steps:
            self.source = replace(self.source, build=self.model_for(total_steps))
            self.packed_code = self._packed(None)

    def adapt(self, signature: Signature, rows: TablePass, run: Run) -> bool:
        if not (self._adaptable and self.request.adapt):
            return False
        adaptation = Adaptation(self.source, signature, self.request.preprocess)
        use_gpu = self.request.resources.use_gpu
        find = partial(adaptation.find_states, self.rows.spark, rows, use_gpu)
        self.source = replace(self.source, adapted=self.adapted_states(run, find))
        self.model, self._is_adapted = self.source.load(), True
        return True

    def job(self, plan: Plan, workspace: Workspace, run: Run) -> FitJob:
        request, reading = self.request, plan.reading
        batches = BatchSpecs.of(self.model, plan.signature, request.preprocess, plan.targets)
        taken = batches if reading.validation else batches.without("test_step")
        expected = self._expectation(taken, plan.seed)
        _settle_steps(run, expected.description)
        return FitJob(
            code=self.packed_code.send(workspace.directory / "code", self.source.adapted),
            signature=plan.signature,
            targets=plan.targets,
            reading=self.rows.reading(reading),
            loop=plan.loop,
            seed=plan.seed,
            randomness=self._randomness,
            expected=expected,
            batches=batches,
            exact=request.exact,
            auto_xla=self._auto_xla and reading.training.steps >= _STEPS_WORTH_XLA,
            overlaps=takes_several_buffers(self.model),
            result=workspace.directory / "trained",
            state=workspace.directory / "state" if request.wants_state else None,
        )

    def job_after(self, error: SparkTFError, job: Any, workspace: Workspace) -> FitJob | None:
        """Returns a job with the driver's own model, if a worker's build function gave another.

        After any other error, or if that model cannot be sent, it returns None.
        """
        if self.source.build is None or not is_about_a_difference(error):
            return None
        try:
            self.packed_code = user_code.PackedCode(
                ModelSource.of(self.model), self.model, self.request.preprocess, self.callbacks
            )
            code = self.packed_code.send(workspace.directory / "built", adapted=None)
        except SparkTFError:
            return None
        _LOG.info("The workers get the model that the driver has built, because %s", error)
        return replace(job, code=code)

    def trained(self) -> TrainedModel:
        return TrainedModel(self.source, self.request.preprocess, self.packed_code.own_classes)

    def _expectation(self, batches: BatchSpecs, seed: int) -> Expectation:
        """Describes the user's own model, or what their function builds with the workers' seed."""
        own_methods.check_override(self.model, "fit", batches.specs["train_step"])
        if "test_step" in batches.specs:
            own_methods.check_override(self.model, "evaluate", batches.specs["test_step"])
        reference = self.request.model
        if self.source.build is not None:
            self._build_as_workers_do(seed)
            reference = self.model
        elif self._is_adapted:  # the user's own has no state, and must get none
            reference = self.source.load()
        return Expectation.of(reference, batches, self.request.preprocess)

    def _build_as_workers_do(self, seed: int) -> None:
        def build() -> keras.Model:
            with seeding.seeded_for_a_while(seed, self.source.is_legacy):
                return self.source.load()

        if large_weights.has_any(self.model):
            self.model, self._adaptable = None, []
            gc.collect()  # before the next is built; a model refers to itself
        self.model = in_own_thread(build, self.source.is_legacy)

    def _report_unreachable_layers(self, layers: list[keras.Layer]) -> None:
        advice = _OUTSIDE + "Move it there, or call sparktf.adapt(layer, frame, columns)."
        for root in layers:
            found = adaptable.without_state(root)
            if found and self.request.adapt:
                name = adaptable.described(found[0], root)
                raise SparkTFError(f"{name} has not been adapted. {advice}")
            adaptable.report_missing_state(found, root, advice, bool(self.request.earlier))

    def _packed(self, original: Any) -> user_code.PackedCode:
        return user_code.PackedCode(self.source, original, self.request.preprocess, self.callbacks)


def _settle_steps(run: Run, description: Description) -> None:
    """Records what the model computes, or checks that against the record of a resumed run.

    Other versions may trace it differently, so their record is replaced.
    """
    if not run.outlives_failure:
        return
    file, now = run.directory / "steps.json", description.of_traces()
    before = json.loads(file.read()) if run.is_resumed and file.exists() else {}
    if before.get("versions") != VERSIONS:
        file.write(json.dumps({"versions": VERSIONS, "steps": now.to_json()}).encode())
    elif difference := now.difference(Description.from_json(before["steps"])):
        raise run.cannot_resume(f"another model, which differs in {difference}")
