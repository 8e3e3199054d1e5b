"""Intercepts each loss and metric where it gets labels and predictions."""

import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches.parts import kind_of, metric_classes
from sparktf.backends.tensorflow.patches.replacing import (
    Replacement,
    as_in_fit,
    replacing,
    replacing_in_step,
)
from sparktf.model.libraries import classes, is_a, is_legacy

_ARGUMENTS = ("y_true", "y_pred", "sample_weight")


@dataclass(frozen=True)
class Scoring:
    """A call of a loss, or an update of a metric, that has yet to be made."""

    part: Any
    is_function: bool  # whether it computes `values`, which Keras then weights and reduces
    y_true: Any
    y_pred: Any
    weight: Any
    _call: Callable[[Any, Any, Any], Any]

    def __call__(self) -> Any:
        return self._call(self.y_true, self.y_pred, self.weight)

    @property
    def tensors(self) -> tuple[Any, Any, Any]:
        return self.y_true, self.y_pred, self.weight

    @property
    def kind(self) -> Hashable:
        return kind_of(self.part)

    def on(self, y_true: Any, y_pred: Any, weight: Any = None) -> "Scoring":
        return replace(self, y_true=y_true, y_pred=y_pred, weight=weight)

    def values(self) -> tf.Tensor:
        part = self.part
        if not is_a(part, "Loss"):
            return tf.convert_to_tensor(part._fn(self.y_true, self.y_pred, **part._fn_kwargs))
        if is_legacy(part):
            return tf.convert_to_tensor(part.call(self.y_true, self.y_pred))
        y_true, y_pred = tf.nest.map_structure(
            lambda each: keras.ops.convert_to_tensor(each, part.dtype), (self.y_true, self.y_pred)
        )
        return tf.convert_to_tensor(part.call(y_true, y_pred))

    def with_values(self, values: tf.Tensor) -> Any:
        """Makes the call with `values` in place of what its function gives, and no Keras mask."""
        name = "call" if is_a(self.part, "Loss") else "_fn"
        with replacing(self.part, name, lambda *_, **__: values):
            return self._call(self.y_true, tf.identity(self.y_pred), self.weight)


@contextmanager
def scoring(own_metrics: Iterable[type], around: Callable[[Scoring], Any]) -> Iterator[None]:
    """Hands each call of a loss, and each update of a metric, to `around`.

    `around` gets only the outermost call, not those of `super()` or of nested parts.
    """
    is_inside = False

    def intercepted(method: Replacement, is_function: bool) -> Replacement:
        def intercept(part: Any, *arguments: Any, **named: Any) -> Any:
            nonlocal is_inside
            given = dict(zip(_ARGUMENTS, arguments, strict=False)) | named
            if is_inside or len(arguments) > 3 or {*given, "sample_weight"} != set(_ARGUMENTS):
                return method(part, *arguments, **named)

            def call(*tensors: Any) -> Any:
                """Calls the method, with the arguments named or left out as they were."""
                count = len(arguments)
                rest = zip(_ARGUMENTS[count:], tensors[count:], strict=True)
                keywords = {name: each for name, each in rest if name in named or each is not None}
                return as_in_fit(part, method)(part, *tensors[:count], **keywords)

            is_inside = True
            try:
                tensors = given["y_true"], given["y_pred"], given.get("sample_weight")
                return around(Scoring(part, is_function, *tensors, call))
            finally:
                is_inside = False

        return intercept

    with ExitStack() as stack:
        for kind in classes("Loss"):
            loss_call = intercepted(kind.__call__, is_function=True)
            stack.enter_context(replacing_in_step(kind, "__call__", loss_call))
        for kind in filter(_takes_labels, metric_classes(own_metrics)):
            update = intercepted(kind.update_state, kind in classes("metrics.MeanMetricWrapper"))
            stack.enter_context(replacing_in_step(kind, "update_state", update))
        yield


def _takes_labels(metric_class: Any) -> bool:
    return "values" not in inspect.signature(vars(metric_class)["update_state"]).parameters
