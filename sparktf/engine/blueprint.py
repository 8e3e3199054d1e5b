"""A fit's model, from what the user gave to what the workers build."""

import gc
import inspect
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
from pyspark.sql import SparkSession

from sparktf._options import has_parameter
from sparktf.adapting.models import Adaptation, with_stand_ins
from sparktf.backends.tensorflow.adapting import adaptable
from sparktf.backends.tensorflow.copying import large_weights, seeds, user_code
from sparktf.backends.tensorflow.copying.custom_objects import closed_over
from sparktf.backends.tensorflow.copying.source import ModelSource, check_same_library
from sparktf.backends.tensorflow.fingerprint import fingerprint, fingerprint_before_format_3
from sparktf.backends.tensorflow.isolation import in_own_thread
from sparktf.backends.tensorflow.proof.expectation import Expectation
from sparktf.backends.tensorflow.saved.saved_preprocess import SavedPreprocess
from sparktf.backends.tensorflow.signature import own_methods, planning, preprocessor
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.columns.arrays import ColumnType
from sparktf.engine import callback_setup
from sparktf.engine.request import FitRequest
from sparktf.engine.runs import Run
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import is_a, overrides
from sparktf.model.signature import Signature
from sparktf.model.signature.classes import with_classes
from sparktf.staging.tables import Prepared
from sparktf.store.location import Location

# For the model that is checked before the rows have been counted.
_SOME_STEPS = 1_000_000
_OUTSIDE = "adapt=True reaches only layers that the model makes in __init__ or is made of. "


class Blueprint:
    def __init__(self, request: FitRequest) -> None:
        """Refuses all that it can without a row."""
        self._request = request
        given = request.model
        self.takes_steps = not is_a(given, "Model") and has_parameter(given, "total_steps")
        build = partial(_build_for, given, _SOME_STEPS) if self.takes_steps else given
        source, self.model = ModelSource.with_model(build, request.config)
        self._as_given = source
        _check_compiled(self.model)
        preprocessor.check_can_be_applied(self.model)
        self.fingerprint = fingerprint(self.model, request.config)
        self._adaptable, self._is_adapted = adaptable.without_state(self.model), False
        self.source = with_stand_ins(source, self.model)
        self._report_outsiders(closed_over(request.preprocess))
        self.callbacks = callback_setup.portable(request.callbacks)
        for callback in self.callbacks:
            check_same_library(self.model, callback)
        if request.adapt and self.source.is_legacy:
            raise SparkTFError(
                "adapt=True takes only Keras 3's layers. Call the adapt() of tf_keras's layers "
                "yourself, or give them their vocabularies, before the fit."
            )
        self.packed_code = self._packed(given)

    def without_needless_labels(
        self, request: FitRequest, types: Mapping[str, ColumnType]
    ) -> FitRequest:
        """A preprocessor that makes the labels ignores the given ones, as in the model's `fit`."""
        if planning.makes_own_labels(self.model, request.feature_cols, request.preprocess, types):
            self._request = replace(request, label_cols=[])
        return self._request

    def fingerprint_for(self, run: Run) -> str:
        if run.recorded().get("format_version", 3) >= 3:
            return self.fingerprint
        is_from_function = self.source.build is not None
        model = self._as_given.load() if is_from_function else self._request.model
        return fingerprint_before_format_3(model, self._request.config, is_from_function)

    def signature(self, data: Prepared) -> Signature:
        request = self._request
        signature = planning.plan_training(
            self.source, self.model, request.feature_cols, request.preprocess, data, request.earlier
        )
        if not signature.unservable:
            signature.resolve_task(request.task)
        return with_classes(signature, request.label_cols, data, request.earlier)

    def check_state(self, signature: Signature) -> None:
        """Once `signature` has built the model, which may have added layers."""
        request = self._request
        if request.preprocess and not isinstance(request.preprocess, SavedPreprocess):
            planning.check_scoring_is_not_random(request.preprocess, signature)
        late = [each for each in adaptable.without_state(self.model) if each not in self._adaptable]
        self._report_outsiders(late)
        # A model that trains on has learned to do without.
        if self._adaptable and not (request.adapt or request.earlier):
            Adaptation(self.source, signature, request.preprocess).report_missing_state()

    def set_total_steps(self, steps: int) -> None:
        if self.takes_steps:
            build = partial(_build_for, self._request.model, steps)
            self.source = replace(self.source, build=build)
            self.packed_code = self._packed(None)

    def adapt(self, spark: SparkSession, signature: Signature, rows: TablePass, run: Run) -> bool:
        """Whether the model has changed. A run keeps its states, since quantiles may vary."""
        if not (self._adaptable and self._request.adapt):
            return False
        if run.is_resumed and run.adapted.exists():
            states = {int(at): state for at, state in json.loads(run.adapted.read()).items()}
        else:
            adaptation = Adaptation(self.source, signature, self._request.preprocess)
            states = adaptation.find_states(spark, rows, self._request.resources.use_gpu)
            run.adapted.write(json.dumps(states).encode())
        self.source, self._is_adapted = replace(self.source, adapted=states), True
        self.model = self.source.load()
        return True

    def expectation(self, batches: BatchSpecs, seed: int) -> Expectation:
        """Describes the user's own model, or what their function builds with the workers' seed."""
        own_methods.check_override(self.model, "fit", batches.specs["train_step"])
        if "test_step" in batches.specs:
            own_methods.check_override(self.model, "evaluate", batches.specs["test_step"])
        reference = self._request.model
        if self.source.build is not None:
            self._build_as_workers_do(seed)
            reference = self.model
        elif self._is_adapted:  # the user's own has no state, and must get none
            reference = self.source.load()
        return Expectation.of(reference, batches, self._request.preprocess)

    def send(self, file: Location) -> user_code.SentCode:
        return self.packed_code.send(file, self.source.adapted)

    def send_built(self, file: Location) -> user_code.SentCode:
        """The model that `expectation` has built, in place of the function."""
        source = ModelSource.of(self.model)
        self.packed_code = user_code.PackedCode(
            source, self.model, self._request.preprocess, self.callbacks
        )
        return self.packed_code.send(file, adapted=None)

    def _build_as_workers_do(self, seed: int) -> None:
        def build() -> keras.Model:
            with seeds.seeded_for_a_while(seed, self.source.is_legacy):
                return self.source.load()

        if large_weights.has_any(self.model):
            self.model, self._adaptable = None, []
            gc.collect()  # before the next is built; a model refers to itself
        self.model = in_own_thread(build, self.source.is_legacy)

    def _report_outsiders(self, layers: list[keras.Layer]) -> None:
        advice = _OUTSIDE + "Move it there, or call sparktf.adapt(layer, frame, columns)."
        for root in layers:
            found = adaptable.without_state(root)
            if found and self._request.adapt:
                name = adaptable.described(found[0], root)
                raise SparkTFError(f"{name} has not been adapted. {advice}")
            adaptable.report_missing_state(found, root, advice, bool(self._request.earlier))

    def _packed(self, original: Any) -> user_code.PackedCode:
        return user_code.PackedCode(self.source, original, self._request.preprocess, self.callbacks)


def _build_for(build: Callable[..., Any], total_steps: int, config: dict[str, Any]) -> Any:
    takes_config = len(inspect.signature(build).parameters) > 1
    if takes_config:
        return build(config, total_steps=total_steps)
    return build(total_steps=total_steps)


def _check_compiled(model: keras.Model) -> None:
    if not is_compiled(model) or (model.optimizer is None and not overrides(model, "train_step")):
        raise SparkTFError("The model is not compiled. Call model.compile(optimizer, loss) first.")
