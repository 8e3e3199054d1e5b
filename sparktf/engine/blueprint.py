"""A fit's model, from what the user gave to what the workers build."""

import inspect
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import keras
from pyspark.sql import SparkSession

from sparktf._options import has_parameter
from sparktf.adapting.models import Adaptation, with_stand_ins
from sparktf.engine import callback_setup
from sparktf.engine.fingerprint import fingerprint
from sparktf.engine.request import FitRequest
from sparktf.engine.runs import Run
from sparktf.errors import SparkTFError
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable
from sparktf.model.copying import user_code
from sparktf.model.copying.custom_objects import closed_over
from sparktf.model.copying.source import ModelSource, check_same_library, loses_compilation
from sparktf.model.keras_versions import is_compiled
from sparktf.model.libraries import is_a, overrides
from sparktf.model.signature import Signature, planning
from sparktf.model.signature.classes import with_classes
from sparktf.staging.tables import Prepared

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
        source = ModelSource.of(build, request.config)
        self.model = source.load(optimizer_state=False)
        _check_compiled(given, self.model)
        self.fingerprint = fingerprint(self.model, request.config)
        self._adaptable = adaptable.without_state(self.model)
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
        self.parcel = self._packed()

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
        if self._request.preprocess:
            planning.warn_if_scoring_is_random(self._request.preprocess, signature)
        late = [each for each in adaptable.without_state(self.model) if each not in self._adaptable]
        self._report_outsiders(late)
        if self._adaptable and not self._request.adapt:
            Adaptation(self.source, signature, self._request.preprocess).report_missing_state()

    def set_total_steps(self, steps: int) -> None:
        if self.takes_steps:
            self._change_source(build=partial(_build_for, self._request.model, steps))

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
        self._change_source(adapted=states)
        self.model = self.source.load(optimizer_state=False)
        return True

    def _report_outsiders(self, layers: list[keras.Layer]) -> None:
        advice = _OUTSIDE + "Move it there, or call sparktf.adapt(layer, frame, columns)."
        for root in layers:
            found = adaptable.without_state(root)
            if found and self._request.adapt:
                name = adaptable.described(found[0], root)
                raise SparkTFError(f"{name} has not been adapted. {advice}")
            adaptable.report_missing_state(found, root, advice)

    def _change_source(self, **changes: Any) -> None:
        self.source = replace(self.source, **changes)
        self.parcel = self._packed()

    def _packed(self) -> user_code.Parcel:
        request = self._request
        return user_code.Parcel(self.source, request.preprocess, self.callbacks, request.model)


def _build_for(build: Callable[..., Any], total_steps: int, config: dict[str, Any]) -> Any:
    takes_config = len(inspect.signature(build).parameters) > 1
    if takes_config:
        return build(config, total_steps=total_steps)
    return build(total_steps=total_steps)


def _check_compiled(given: Any, copy: keras.Model) -> None:
    if is_a(given, "Model") and is_compiled(given) and loses_compilation(given):
        raise SparkTFError(
            f"{type(given).__name__} overrides compile(), so a copy of it comes back uncompiled. "
            "Pass a function that builds and compiles it: model=lambda config: ..."
        )
    has_own_step = overrides(copy, "train_step")
    if not is_compiled(copy) or (copy.optimizer is None and not has_own_step):
        raise SparkTFError("The model is not compiled. Call model.compile(optimizer, loss) first.")
