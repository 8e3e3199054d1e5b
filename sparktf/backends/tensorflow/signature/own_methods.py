"""Follows a model's own `predict_step` and `predict`, and refuses the overrides that cannot run.

sparktf has its own loop, so it never calls `fit` or `evaluate`. An override is harmless if it hands
its rows on to Keras's method and returns the result, which is tried here on invented rows.
"""

import dis
import inspect
import io
from collections.abc import Callable
from contextlib import redirect_stdout
from types import FrameType
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.patches.replacing import as_in_fit
from sparktf.backends.tensorflow.patches.tracing import in_this_thread
from sparktf.copying.memento import Memento
from sparktf.errors import SparkTFError
from sparktf.model import tasks
from sparktf.model.libraries import library_of, overrides
from sparktf.model.locking import lock

_ROWS, _LENGTH = 4, 8
_FUNCTION_MAKERS = {"fit": "make_train_function", "evaluate": "make_test_function"}
_FUNCTION_MAKERS["predict"] = "make_predict_function"
_INSTEAD = {"fit": "train_step or a callback", "evaluate": "test_step", "predict": "predict_step"}
# The arguments that an override may choose, since they do not change the result.
_FREE = {"x", "y", "sample_weight", "batch_size", "verbose", "return_dict"}


class _Reached(BaseException):
    """Ends a trial of `fit`, whose later lines might overwrite the user's files."""


def has_own_prediction(model: keras.Model) -> bool:
    """Returns whether the model's `predict` may give something other than a call does."""
    if overrides(model, "predict_step") or overrides(model, "make_predict_function"):
        return True
    some_rows = (tf.TensorSpec([None, 1]),)
    only_preprocesses = tasks.is_task(model) and _only_delegates(model, "predict", some_rows)
    return overrides(model, "predict") and not only_preprocesses


def predictor_of(model: keras.Model) -> Callable[[Any], Any]:
    """A function that gives for one batch, within a graph, what the model's `predict` gives.

    The batch has been through the model's preprocessor.
    """

    def predict(x: Any) -> Any:
        _check_function_maker(model, "predict")
        spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, x)
        if not overrides(model, "predict") or _only_delegates(model, "predict", (spec,)):
            return _step_of(model, x)
        if tasks.is_task(model):
            raise _cannot_follow(model, "predict")
        try:
            with lock, in_this_thread(library_of(model).Model, "predict", _step_of):
                return model.predict(x)
        except Exception as error:
            raise _cannot_follow(model, "predict") from error

    return predict


def _step_of(model: keras.Model, x: Any, *_: Any, **__: Any) -> Any:
    return as_in_fit(model, model.predict_step)((x,) if isinstance(x, list | tuple) else x)


def check_override(model: keras.Model, method: str, batch: Any) -> None:
    """Raises unless `fit` or `evaluate` does what Keras's does. `batch` has its step's specs."""
    _check_function_maker(model, method)
    arguments = batch if isinstance(batch, tuple) else (batch,)
    if overrides(model, method) and not _only_delegates(model, method, arguments):
        raise _cannot_follow(model, method)


def _check_function_maker(model: keras.Model, method: str) -> None:
    if overrides(model, _FUNCTION_MAKERS[method]):
        raise SparkTFError(
            f"{type(model).__name__} overrides {_FUNCTION_MAKERS[method]}(), which sparktf does "
            f"not call. Do that work in {_INSTEAD[method]}."
        )


def _cannot_follow(model: keras.Model, method: str) -> SparkTFError:
    return SparkTFError(
        f"{type(model).__name__} overrides {method}(), and does more there than sparktf can "
        f"follow. Prepare the inputs in `preprocess`, and do the rest in {_INSTEAD[method]}."
    )


def _only_delegates(model: keras.Model, method: str, specs: tuple[Any, ...]) -> bool:
    stock = library_of(model).Model
    parameters = inspect.signature(getattr(stock, method))
    rows = dict(zip(["x", "y", "sample_weight"], _invented(specs), strict=False))
    result: Any = {"loss": 0.37} if method == "evaluate" else np.linspace(-3, 5, _ROWS)[:, None]
    options = {"epochs": 2, "shuffle": False} if method == "fit" else {}
    own = inspect.signature(getattr(model, method)).parameters
    takes_any = any(each.kind is each.VAR_KEYWORD for each in own.values())
    options = {name: value for name, value in options.items() if takes_any or name in own}
    verdicts, here = [], inspect.currentframe()

    def stock_method(*arguments: Any, **named: Any) -> Any:
        given = parameters.bind(*arguments, **named).arguments
        has_options = all(
            _is_same_option(value, options.get(name, parameters.parameters[name].default))
            for name, value in list(given.items())[1:]
            if name not in _FREE
        )
        verdicts.append(given["self"] is model and has_options and _has_rows(given, rows))
        if method != "fit":
            return result
        verdicts[-1] = verdicts[-1] and not _uses_model_later(model, until=here)
        raise _Reached

    with lock, tf.init_scope(), redirect_stdout(io.StringIO()):
        memento, expected = Memento(model), repr(result)
        try:
            with in_this_thread(stock, method, stock_method):
                call = _call_task if tasks.is_task(model) else _call
                is_returned = repr(call(model, method, rows, options)) == expected
        except _Reached:
            is_returned = True
        except Exception:
            is_returned = False
        is_unchanged = memento.is_current()
        memento.restore()
    return verdicts == [True] and is_returned and is_unchanged


def _call(model: keras.Model, method: str, rows: dict[str, Any], options: dict[str, Any]) -> Any:
    x, *labels = list(rows.values())[:2]
    weights = {"sample_weight": rows["sample_weight"]} if len(rows) > 2 else {}
    return getattr(model, method)(x, *labels, **weights, **options)


def _call_task(
    model: keras.Model, method: str, rows: dict[str, Any], options: dict[str, Any]
) -> Any:
    """Calls a task's method on the rows, with a preprocessor that changes nothing.

    It raises unless the method applies that preprocessor exactly once.
    """
    calls = []

    def unchanged(_: keras.Model, x: Any, y: Any = None, sample_weight: Any = None) -> Any:
        calls.append(x)
        return keras.utils.pack_x_y_sample_weight(x, y, sample_weight)

    dataset = tf.data.Dataset.from_tensors(keras.utils.pack_x_y_sample_weight(**_as_tuples(rows)))
    try:
        with in_this_thread(type(model), tasks.METHOD, unchanged):
            return getattr(model, method)(dataset, **options)
    finally:
        if len(calls) != 1:
            raise ValueError(f"{method}() applies the preprocessor {len(calls)} times")


def _as_tuples(rows: dict[str, Any]) -> dict[str, Any]:
    """Returns the rows with tuples for lists, since a dataset would stack the tensors of a list."""
    return {name: tuple(each) if isinstance(each, list) else each for name, each in rows.items()}


def _is_same_option(given: Any, expected: Any) -> bool:
    is_nothing = expected is None and isinstance(given, list | dict) and not given
    return is_nothing or (type(given) is type(expected) and given == expected)


def _invented(specs: Any) -> Any:
    random = np.random.default_rng(0)

    def one(spec: tf.TensorSpec | None) -> Any:
        if spec is None:
            return None
        values = random.uniform(-300, 300, [_ROWS, *(n or _LENGTH for n in spec.shape[1:])])
        if spec.dtype == tf.string:
            return np.char.add("Some Text, ", values.astype(str)).astype(object)
        return values.astype(spec.dtype.as_numpy_dtype)

    return tf.nest.map_structure(one, specs)


def _has_rows(given: dict[str, Any], rows: dict[str, Any]) -> bool:
    """Whether Keras's method got these rows, as arrays or as the batches of a dataset."""
    got = [given.get(name) for name in ("x", "y", "sample_weight")]
    if isinstance(got[0], tf.data.Dataset):
        batches = [tf.nest.flatten(batch) for batch in got[0].take(_ROWS + 1)]
        got = [tf.concat(each, 0) for each in zip(*batches, strict=True) if each[0] is not None]
    ours, theirs = (
        [x for x in tf.nest.flatten(all_) if x is not None] for all_ in (list(rows.values()), got)
    )
    pairs = zip(map(tf.constant, ours), map(tf.convert_to_tensor, theirs), strict=False)
    return len(ours) == len(theirs) and all(np.array_equal(a, b) for a, b in pairs)


def _uses_model_later(model: keras.Model, until: FrameType | None) -> bool:
    """Whether one of the calls that are under way names the model again once this one returns."""
    frame = inspect.currentframe()
    frame = frame and frame.f_back and frame.f_back.f_back
    while frame is not None and frame is not until:
        names = {name for name, value in frame.f_locals.items() if value is model}
        for instruction in dis.get_instructions(frame.f_code):
            loaded = (
                instruction.argval
                if isinstance(instruction.argval, tuple)
                else [instruction.argval]
            )
            is_local = instruction.opname.startswith(("LOAD_FAST", "LOAD_DEREF"))
            if instruction.offset > frame.f_lasti and is_local and names & set(loaded):
                return True
        frame = frame.f_back
    return False
