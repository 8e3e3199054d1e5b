"""Traces a step at a given number of rows, and notes what the graph alone would not tell.

Each note belongs to an empty operation, so the notes come up in the order of the graph. Where a
worker's step exchanges something (see `step/global_batch.py`), the note stands for the exchange.
"""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from sparktf._options import has_parameter
from sparktf.backends.tensorflow.coupling.row_flow import GATHERED_ROWS
from sparktf.backends.tensorflow.patches import draws, parts
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.patches.parts import PartCall
from sparktf.backends.tensorflow.patches.replacing import replacing_in_step, together
from sparktf.backends.tensorflow.step import padding
from sparktf.backends.tensorflow.step.gathering import gathering_with
from sparktf.backends.tensorflow.step.global_batch import layers_that_sum_activity
from sparktf.backends.tensorflow.step.random_counters import RandomCounters
from sparktf.backends.tensorflow.step.whole_batch import PartKeys
from sparktf.model import keras_internals
from sparktf.model.keras_internals import is_keras_own
from sparktf.model.libraries import classes, is_a
from sparktf.model.reachable import reachable
from sparktf.model.state_access import backend_variable, is_variable
from sparktf.training.metrics import flat_logs, makes_own_logs
from sparktf.training.replica import metric_state_of, metrics_of

# Given a known number of rows, these repeat their operations for each, which takes minutes.
_UNROLLING = "AugMix", "Equalization", "RandAugment", "RandomElasticTransform"

# A function that runs before the step: its name, itself, and the spec of its argument.
Preparation = tuple[str, Callable[[Any], Any], Any]


class Trust(Enum):
    NONE = auto()  # what is not shown to keep rows apart mixes them
    UNLESS_SHOWN = auto()  # Keras's layers and `preprocess` keep them apart unless shown to mix
    ADDS_SUMS = auto()  # Keras's metrics add sums over rows to their variables


@dataclass(eq=False)
class Call:
    """One call of a part. Each argument and result is a list: its tensors, masks included."""

    key: Hashable
    kind: Hashable
    name: str
    trust: Trust
    is_metric: bool = False
    may_gather: bool = False
    arguments: list[list[tf.Tensor]] = field(default_factory=list)
    results: list[list[tf.Tensor]] = field(default_factory=list)
    ragged: set[int] = field(default_factory=set)  # the ids of the lists for ragged tensors


class Role(Enum):
    BEGIN = auto()
    END = auto()
    MOMENTS = auto()  # of BatchNormalization
    REDUCTION = auto()  # of a loss's values
    SUMMATION = auto()  # the same, with reduction="sum"
    AVERAGE = auto()  # a Mean gets one value for the batch, and perhaps a weight
    GATHER = auto()  # by the user's all_gather
    DRAW = auto()  # of random numbers
    FIXED_DRAW = auto()  # the same, in a shape that a worker's trace is sure to know
    WEIGHT_GRADIENT = auto()
    INPUT_GRADIENT = auto()
    BACKWARD = auto()  # a custom gradient, which is given something like its function's results
    UPDATE = auto()  # by an optimizer


@dataclass(frozen=True)
class Note:
    role: Role
    given: list[tf.Tensor]
    results: list[tf.Tensor]
    call: Call | None = None


class Recording:
    def __init__(self, model: keras.Model, keys: PartKeys, rows: int, length: int) -> None:
        """`length` is for the axes that vary from batch to batch."""
        self.rows = rows
        self.notes: dict[tf.Operation, Note] = {}
        self.batch: list[tf.Tensor] = []
        self.logs: list[tf.Tensor] = []
        self.metric_results: list[tf.Tensor] = []
        self.metric_handles: dict[int, int] = {}  # by id, the place in `metric_state_of`
        self.variable_handles: dict[int, Hashable] = {}  # by id, the key of each trainable one
        self._model, self._keys, self._length = model, keys, length
        self._lengths_vary = self._is_in_preprocess = False

    def trace(self, training: bool, spec: Any, preprocessing: list[Preparation]) -> None:
        """Traces `preprocessing` and the step, and takes notes.

        `spec` is that of the step's argument.
        """

        def run() -> None:
            self.graph = tf.compat.v1.get_default_graph()
            with self._patches():
                for each in preprocessing:
                    self._trace_preprocess(*each)
                data = tf.nest.map_structure(self._placeholder, spec)
                logs = patches.step_of(self._model, training)(data)
            if makes_own_logs(self._model):
                self._note_logs(logs)

        tf.function(run, autograph=False).get_concrete_function()
        handles = [backend_variable(each).handle for each in metric_state_of(self._model)]
        places = {id(handle): at for at, handle in enumerate(handles)}
        variables = {id(each.handle): each for each in self.graph.trainable_variables}
        for outer, inner in self.graph.captures:
            if id(outer) in variables:
                self.variable_handles[id(inner)] = self._keys.of_variable(variables[id(outer)])
            if id(outer) in places:
                self.metric_handles[id(inner)] = places[id(outer)]

    def _note_logs(self, logs: Any) -> None:
        self.logs = _tensors(flat_logs(logs))
        for metric in metrics_of(self._model):
            with suppress(Exception):  # one that is unused, or only holds others, has no result
                self.metric_results += _tensors(metric.result())

    def _trace_preprocess(self, name: str, preprocess: Callable[[Any], Any], spec: Any) -> None:
        self._is_in_preprocess = True
        columns = tf.nest.map_structure(self._placeholder, spec)
        self._call(PartCall(None, name, ((columns,), {}), preprocess))
        self._is_in_preprocess = False

    def _placeholder(self, like: Any) -> Any:
        def new(dtype: tf.DType, shape: list[Any]) -> tf.Tensor:
            self.batch.append(tf.compat.v1.placeholder(dtype, shape))
            return self.batch[-1]

        if isinstance(like, tf.RaggedTensorSpec):
            values = new(like.dtype, [None, *like.shape[1 + like.ragged_rank :]])
            counts = [self.rows + 1] + [None] * (like.ragged_rank - 1)
            splits = [new(tf.int64, [each]) for each in counts]
            return tf.RaggedTensor.from_nested_row_splits(values, splits, validate=False)
        if like is None or not like.shape.rank:
            return like
        return new(like.dtype, [self.rows, *self._lengths(like.shape)])

    def _lengths(self, shape: tf.TensorShape) -> list[int]:
        self._lengths_vary |= None in shape[1:]
        return [self._length if each is None else each for each in shape[1:]]

    @contextmanager
    def _patches(self) -> Iterator[None]:
        model = self._model
        optimizers = {type(each) for each in reachable(model) if is_a(each, "Optimizer")}
        summing = layers_that_sum_activity(model)
        exchanges = [
            patches.gradient(self._gradient),
            patches.loss_reduction(self._reduce_loss),
            patches.batch_moments(self._moments, lambda: tf.constant(GATHERED_ROWS, tf.int64)),
            patches.mean_update(self._update_mean),
            patches.scaled_activity_penalties(summing, lambda output: 1 / output.shape[0]),
            *(patches.optimizer_apply(kind, self._apply) for kind in optimizers),
            draws.stateless_draws(**{name: partial(self._draw, name) for name in draws.PLAIN}),
            RandomCounters(seed=0, start=0).in_force(),
            gathering_with(self._gather),
            parts.custom_gradients(self._backward),
            parts.inlined_functions(),
        ]
        if hasattr(keras.losses, "CTC"):  # its loops run over time, on one row after another
            exchanges.append(replacing_in_step(keras.losses.CTC, "call", _one_value_for_each_row))
        with together(exchanges), parts.part_calls(model, self._call):
            yield

    def _note(self, role: Role, given: Any = (), results: Any = (), call: Any = None) -> None:
        if not tf.executing_eagerly():  # as while a layer is built
            note = Note(role, _tensors(given), _tensors(results), call)
            self.notes[tf.no_op()] = note

    def _call(self, given: PartCall) -> Any:
        if tf.executing_eagerly():
            return given.on(given.given)
        part = given.part
        name = given.method if isinstance(given.method, str) else repr(part.name)
        call = Call(self._keys.of(given), parts.kind_of(part), name, self._trust(given))
        call.is_metric = is_a(part, "Metric")
        call.may_gather = tf.compat.v1.get_default_graph() is self.graph
        arguments = self._copies(given.given, call, call.arguments)
        self._note(Role.BEGIN, call=call)
        if is_keras_own(type(part)) and type(part).__name__ in _UNROLLING:
            arguments = padding.map_rows(_with_open_rows, arguments)
        results = given.on(arguments)
        if call.is_metric:  # nobody uses what tf_keras's return
            self._note(Role.END, call=call)
            return results
        sized = tf.nest.map_structure(partial(self._with_known_shape, call.trust), results)
        results = self._copies(sized, call, call.results)
        self._note(Role.END, call=call)
        return results

    def _trust(self, call: PartCall) -> Trust:
        part, method = call.part, call.method
        if self._is_in_preprocess:
            return Trust.UNLESS_SHOWN
        if is_a(part, "Metric"):
            general = classes("metrics.MeanMetricWrapper", "metrics.Mean", "metrics.Sum")
            is_general = any(method in kind.__mro__ for kind in general)
            return Trust.ADDS_SUMS if is_keras_own(method) and not is_general else Trust.NONE
        is_plain_layer = is_a(part, "Layer") and not is_a(part, "Model", "layers.Lambda")
        if is_plain_layer and is_keras_own(type(part)) and not _holds_users_code(part):
            return Trust.UNLESS_SHOWN
        return Trust.NONE

    def _copies(self, values: Any, call: Call, listed: list[list[tf.Tensor]]) -> Any:
        """Returns `values` with new tensors, and appends each value's tensors to `listed`.

        By these copies, the tensors that cross a call's border are known from all others.
        """

        def one(value: Any) -> Any:
            own: list[tf.Tensor] = []
            listed.append(own)

            def copy(tensor: Any) -> Any:
                made = tf.identity(tensor)
                own.extend(tf.nest.flatten(made, expand_composites=True))
                return made

            is_row_count = isinstance(value, int) and value > 0 and value % self.rows == 0
            if is_row_count or isinstance(value, tf.SparseTensor):
                call.may_gather = False
            if isinstance(value, tf.RaggedTensor):
                call.ragged.add(id(own))
                return copy(value)
            return padding.map_rows(copy, value) if _has_axes(value) else _copied(value, copy)

        return tf.nest.map_structure(one, values)

    def _with_known_shape(self, trust: Trust, value: Any) -> Any:
        def known(tensor: tf.Tensor) -> tf.Tensor:
            first = tensor.shape[0]
            if first is None and trust is Trust.UNLESS_SHOWN:
                first = self.rows
            return tf.ensure_shape(tensor, [first, *self._lengths(tensor.shape)])

        is_open = _has_axes(value) and not value.shape.is_fully_defined()
        return padding.map_rows(known, value) if is_open else value

    def _gradient(
        self, tape: Any, target: Any, sources: Any, output_gradients: Any = None, *_: Any, **__: Any
    ) -> Any:
        targets = _tensors(target)
        for at, factor in enumerate(tf.nest.flatten(output_gradients)):
            targets[at] = targets[at] if factor is None else targets[at] * factor

        def gradient(source: Any) -> tf.Tensor:
            if is_variable(source):
                return tf.compat.v1.placeholder(source.dtype, source.shape)
            return tf.identity(source)

        found = tf.nest.map_structure(gradient, sources)
        pairs = list(zip(tf.nest.flatten(sources), tf.nest.flatten(found), strict=True))
        of_inputs = [each for source, each in pairs if not is_variable(source)]
        role = Role.INPUT_GRADIENT if len(of_inputs) == len(pairs) else Role.WEIGHT_GRADIENT
        self._note(role, targets, of_inputs)
        return found

    def _backward(self, results: Any, gradient: Callable[..., Any]) -> None:
        upstream = tf.nest.flatten(results)
        named: dict[str, Any] = {"variables": []} if has_parameter(gradient, "variables") else {}
        self._note(Role.BACKWARD, upstream, gradient(*upstream, **named))

    def _apply(self, optimizer: Any, grads: Any, trainable_variables: Any = None) -> None:
        self._note(Role.UPDATE, list(grads))

    def _reduce_loss(
        self,
        values: Any,
        sample_weight: Any = None,
        mask: Any = None,
        reduction: str | None = "sum_over_batch_size",
        dtype: Any = None,
    ) -> Any:
        loss = patches.plain_loss_reduction(values, sample_weight, mask, reduction, dtype)
        if reduction in (None, "none") or not keras.ops.ndim(values):
            return loss
        given = values, getattr(sample_weight, "weight", sample_weight), mask  # see legacy.py
        self._note(Role.SUMMATION if reduction == "sum" else Role.REDUCTION, given, loss)
        return loss

    def _moments(self, layer: Any, inputs: Any, mask: Any) -> Any:
        moments = patches.plain_batch_moments(layer, inputs, mask)
        self._note(Role.MOMENTS, (inputs, mask), moments)
        return moments

    def _update_mean(self, metric: Any, values: Any, sample_weight: Any = None) -> Any:
        if any(metric is each for each in keras_internals.output_loss_trackers(self._model)):
            sample_weight = None
        values, weight = tf.convert_to_tensor(values), _as_tensor(sample_weight)
        is_one = values.shape.rank == 0 and (weight is None or weight.shape.rank == 0)
        if not (is_one or (weight is None and values.shape[:1] == [GATHERED_ROWS])):
            return patches.plain_mean_update(metric, values, weight)
        self._note(Role.AVERAGE, (values, weight))
        update = Call(None, None, repr(metric.name), Trust.ADDS_SUMS)
        self._note(Role.BEGIN, call=update)
        result = patches.plain_mean_update(metric, values, weight)
        self._note(Role.END, call=update)
        return result

    def _draw(self, name: str, first: Any, *arguments: Any, **named: Any) -> tf.Tensor:
        """Makes a random draw, and notes it.

        `first` is a shape, or for "categorical" the logits.
        """
        result = draws.PLAIN[name](first, *arguments, **named)
        given = [first] * (name == "categorical") + [*arguments, *named.values()]
        numbers = [_as_tensor(x) for x in given if tf.is_tensor(x) or isinstance(x, int | float)]
        is_fixed = not self._lengths_vary and all(x.op.type == "Const" for x in _tensors(first))
        self._note(Role.FIXED_DRAW if is_fixed else Role.DRAW, numbers, result)
        return result

    def _gather(self, tensor: tf.Tensor) -> tf.Tensor:
        def gathered(rows: tf.Tensor) -> tf.Tensor:
            self._lengths_vary = True
            result = tf.compat.v1.placeholder(rows.dtype, [GATHERED_ROWS, *rows.shape[1:]])
            self._note(Role.GATHER, rows, result)
            return result

        return padding.map_rows(gathered, tensor)


def _holds_users_code(layer: keras.Layer) -> bool:
    """Returns whether a layer holds a callable of the user's, such as an activation.

    The layers within it are judged by themselves.
    """
    return any(
        callable(each) and not is_a(each, "Layer", "initializers.Initializer")
        for each in reachable(layer, within_layers=False)
        if not is_keras_own(each if hasattr(each, "__code__") else type(each))
    )


def _with_open_rows(tensor: tf.Tensor) -> tf.Tensor:
    return tf.compat.v1.placeholder_with_default(tensor, [None, *tensor.shape[1:]])


def _one_value_for_each_row(loss: keras.Loss, y_true: tf.Tensor, y_pred: tf.Tensor) -> tf.Tensor:
    return tf.reduce_sum(y_true, 1) + tf.reduce_sum(y_pred, [1, 2])


def _has_axes(value: Any) -> bool:
    return isinstance(value, tf.Tensor) and bool(value.shape.rank)


def _copied(value: Any, copy: Callable[[Any], Any]) -> Any:
    return copy(value) if isinstance(value, tf.Tensor) else value


def _as_tensor(value: Any) -> tf.Tensor | None:
    return None if value is None else tf.convert_to_tensor(value)


def _tensors(values: Any) -> list[tf.Tensor]:
    flat = tf.nest.flatten(values, expand_composites=True)
    return [each for each in flat if tf.is_symbolic_tensor(each)]
