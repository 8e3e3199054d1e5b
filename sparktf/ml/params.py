"""The Params of KerasEstimator and KerasModel. Each is described here and nowhere else."""

import copy
import difflib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from functools import partial, wraps
from typing import Any, TypeVar, cast

from pyspark.ml.param import Param, Params

from sparktf import _options as to
from sparktf.cluster.protocol import Resources
from sparktf.errors import SparkTFError
from sparktf.windows import spec as window_spec

_Self = TypeVar("_Self", bound="SharedParams")
_Record = TypeVar("_Record")
_Method = TypeVar("_Method", bound=Callable[..., None])

ColumnNames = Sequence[str] | Mapping[str, str | Sequence[str]]

DEFAULTS: dict[str, Any] = {}


def _param(name: str, default: Any, convert: to.Converter, doc: str) -> Param[Any]:
    DEFAULTS[name] = default
    return Param(Params._dummy(), name, doc, partial(to.optional, name, convert))


def implemented_by(function: Callable[..., None]) -> Callable[[_Method], _Method]:
    """Replaces a method by a call of `function`, which gets only the keywords that were given.

    The method itself only shows editors its keywords. A Param that is set to its default differs
    from one that is unset, which a signature hides.
    """

    def decorate(signature: _Method) -> _Method:
        @wraps(signature)
        def method(self: Any, **given: Any) -> None:
            function(self, **given)

        return cast(_Method, method)

    return decorate


def documenting_params(cls: type[_Self]) -> type[_Self]:
    """Adds what each Param means to the docstring, for `help` and for the reference."""
    names = [name for name in inspect.signature(cls).parameters if name in DEFAULTS]
    lines = [f"    {name}: {getattr(cls, name).doc}" for name in names if hasattr(cls, name)]
    cls.__doc__ = "\n".join([inspect.cleandoc(cls.__doc__ or ""), "", "Keyword Args:", *lines])
    return cls


class SharedParams(Params):
    """The Params that KerasEstimator and KerasModel share. None stands for a Param's default."""

    feature_cols = _param(
        "feature_cols",
        ["features"],
        to.some_columns,
        "A list with one column for each model input, in order; several columns for a single input "
        "are concatenated. Or a dict from input name to a column or a list of columns.",
    )
    label_cols = _param(
        "label_cols",
        ["label"],
        to.columns,
        "As feature_cols, for the outputs. A classifier's may hold text. Empty for a model that "
        "computes its own loss.",
    )
    weight_col = _param(
        "weight_col",
        None,
        to.weight_columns,
        "A column of weights: Keras's sample_weight. Or a dict from output name to column.",
    )
    window = _param(
        "window",
        None,
        window_spec.checked,
        'Makes examples of the rows of time series, as in {"by": ["store"], "order": "day", '
        '"length": 28, "horizon": 7}. The features are length rows of a series, and the labels the '
        'horizon rows after them. Optional keys are "stride", and "every" for the rows\' spacing.',
    )
    batch_size = _param(
        "batch_size",
        32,
        to.whole(1),
        "Rows for each update, over all workers together. The learning rate is never rescaled.",
    )
    missing = _param(
        "missing",
        "error",
        to.one_of("error", "skip", "keep"),
        'For a null, NaN or infinity in a used column. "error" names the column and the count. '
        '"skip" leaves out such rows, and those on which preprocess fails, and predicts null for '
        'them. "keep" passes features on: text as "", and numbers into a float input as NaN.',
    )
    num_workers = _param("num_workers", 1, to.whole(1), "How many Spark tasks work together.")
    use_gpu = _param("use_gpu", False, to.flag, "Each task uses the GPU that Spark assigned to it.")
    store = _param(
        "store",
        None,
        to.path,
        "A directory or URI that all hosts share, for staged rows and checkpoints. By default the "
        "conf spark.sparktf.store; else a private temporary directory in local mode; else .sparktf "
        "in the user's directory on the cluster's file system.",
    )
    max_retries = _param(
        "max_retries",
        2,
        to.whole(0),
        "Relaunches from the last checkpoint after a lost worker. Each new checkpoint starts the "
        "count again. An exception is not retried.",
    )
    timeout = _param(
        "timeout",
        300.0,
        to.positive,
        "Seconds to wait for task slots, for a store that fails, or for a worker that gives no "
        "sign of life. A slow but live worker is waited for.",
    )
    task = _param(
        "task",
        "auto",
        to.one_of("auto", "classification", "regression", "raw"),
        'Which columns transform appends: "classification", "regression" or "raw". "auto" decides '
        "from the loss and the output's shape.",
    )
    prediction_col = _param(
        "prediction_col", "prediction", to.text, "The column for the class, value or raw output."
    )
    probability_col = _param(
        "probability_col", "probability", to.text, "The column for the classes' probabilities."
    )
    raw_prediction_col = _param(
        "raw_prediction_col", "rawPrediction", to.text, "The column for the classes' scores."
    )
    predicted_label_col = _param(
        "predicted_label_col",
        "predictedLabel",
        to.text,
        "The column for the class as text, where the labels were text.",
    )
    config = _param(
        "config",
        {},
        to.config,
        "A JSON-like dict for the model function. A fitted model tells which it was built with.",
    )
    verbose = _param(
        "verbose", 1, to.verbosity, "0 is silent, 1 shows live progress, 2 prints every epoch."
    )

    def __init__(self) -> None:
        super().__init__()
        self._setDefault(**{each.name: copy.copy(DEFAULTS[each.name]) for each in self.params})

    def setParams(self: _Self, **params: Any) -> _Self:
        """Sets Params by name.

        Args:
            **params: Keywords as for the constructor. None stands for a default.

        Returns:
            This object.

        Example::

            estimator.setParams(epochs=10, num_workers=4)
        """
        known = [each.name for each in self.params]
        for name in params:
            if name not in known:
                close = difflib.get_close_matches(name.lower(), known, n=1)
                hint = f"Did you mean `{close[0]}`?" if close else "See explainParams()."
                raise SparkTFError(f"{type(self).__name__} has no Param `{name}`. {hint}")
        return self._set(**params)

    def _values(self) -> dict[str, Any]:
        values = {each.name: self.getOrDefault(each) for each in self.params}
        return {name: DEFAULTS[name] if value is None else value for name, value in values.items()}

    def _as(self, record: type[_Record]) -> _Record:
        """Returns a dataclass, filled from the Params that have its fields' names."""
        values = self._values()
        if record is not Resources:
            values["resources"] = self._as(Resources)
        names = [each.name for each in fields(record)]  # type: ignore[arg-type]
        return record(**{name: values[name] for name in names if name in values})


class TrainingParams(SharedParams):
    model = _param(
        "model",
        None,
        to.model,
        "A compiled Keras model, whose weights are the starting point and are never changed. Or "
        "a function that takes config, and total_steps if it wants the number of updates, and "
        "returns one. Or a KerasModel to train on.",
    )
    preprocess = _param(
        "preprocess",
        None,
        to.function,
        "A function from a dict of column name to batch to the model's input: of TensorFlow "
        "operations, or on PyTorch of NumPy arrays. "
        "It runs in fit and in transform, and is saved with the model. If it has a parameter "
        "training, that is true only for training steps.",
    )
    adapt = _param(
        "adapt",
        False,
        to.flag,
        "Adapts the model's preprocessing layers that have no state yet, on the training rows.",
    )
    class_weight = _param(
        "class_weight",
        None,
        to.class_weights,
        'A dict from class index or text label to weight, as in Keras. Or "balanced".',
    )
    validation_split = _param(
        "validation_split",
        None,
        to.fraction,
        "A seeded random fraction of rows to validate on. With window, the end of each series.",
    )
    validation_col = _param(
        "validation_col", None, to.text, "A boolean column that marks the rows to validate on."
    )
    validation_data = _param(
        "validation_data", None, to.frame, "A DataFrame to validate on. It is not saved."
    )
    epochs = _param("epochs", 1, to.whole(1), "How many epochs to train for.")
    steps_per_epoch = _param(
        "steps_per_epoch",
        None,
        to.whole(1),
        "Updates in an epoch; by default one pass over all rows. The next epoch goes on where the "
        "last one stopped.",
    )
    shuffle = _param("shuffle", True, to.flag, "Whether each pass takes the rows in a new order.")
    seed = _param(
        "seed",
        None,
        to.whole(0, 2**32 - 1),
        "Fixes shuffling, the validation split, the weights that are made on workers, and random "
        "layers unless keras.utils.set_random_seed has fixed those. By default it is drawn anew, "
        "in a way that keras.utils.set_random_seed fixes.",
    )
    exact = _param(
        "exact",
        True,
        to.flag,
        "False saves some exchanges between workers: BatchNormalization, all_gather, and layers, "
        "losses and steps that mix rows then see one worker's share of a batch.",
    )
    min_workers = _param(
        "min_workers",
        None,
        to.whole(1),
        "The fewest workers to train with; by default num_workers. Below that, a fit starts with "
        "what the cluster gives, goes on with fewer after a loss, and grows when slots return.",
    )
    callbacks = _param(
        "callbacks",
        [],
        to.objects,
        "Keras callbacks, copied to each worker. Keras's file-writing ones act on rank 0, and "
        "their files end up where the path points as seen from the driver.",
    )
    on_epoch = _param(
        "on_epoch",
        None,
        to.function,
        "A function(epoch, logs) that the driver calls after each epoch, counted from 0. A true "
        "result stops the fit, and an exception reaches the caller of fit.",
    )
    run_id = _param(
        "run_id", None, to.run_id, "Names a run in the store. Fitting again with it resumes."
    )
    reader = _param(
        "reader",
        "arrow",
        to.one_of("arrow", "petastorm"),
        'What reads the Parquet files: "arrow", or "petastorm" with the extra of that name.',
    )
