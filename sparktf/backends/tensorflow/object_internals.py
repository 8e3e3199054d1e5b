"""The private names that it takes to copy TensorFlow's objects, and to compare Keras's.

No check before a fit tries them: a copy that they get wrong fails the comparison of its steps.
"""

from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import tensorflow as tf

from sparktf.model.libraries import is_a, is_legacy

TF_FUNCTION: Any = type(tf.function(lambda: None))

# Where Keras keeps what a user can set on a layer, a weight, a loss or an optimizer.
PRIVATE_SETTINGS = {"_trainable", "_regularizer", "_constraint", "_dtype_policy"}
PRIVATE_SETTINGS |= {"_compile_config", "_fn", "_fn_kwargs", "_learning_rate", "_run_eagerly"}
PRIVATE_SETTINGS |= {"_exclude_from_weight_decay", "_exclude_from_weight_decay_pattern"}
PRIVATE_SETTINGS |= {"_kernel", "_embeddings", "_compute_dtype", "_activity_regularizer"}
_FUNCTION_OPTIONS = {"autograph": "_autograph", "jit_compile": "_jit_compile"}
_FUNCTION_OPTIONS |= {"reduce_retracing": "_reduce_retracing", "input_signature": "input_signature"}


def public_name(function: Any) -> str | None:
    """Returns the name of a function within `tf`, or None if it is not in TensorFlow's API.

    Such a function is often not found where it says it is from.
    """
    for name in vars(function).get("_tf_api_names", ()):
        with suppress(AttributeError):
            if attrgetter(name)(tf) is function:
                return str(name)
    return None


def own_variables(part: Any) -> list[tf.Variable]:
    """The weights of a layer that belong to none of the layers within it."""
    names = ("_trainable_variables", "_non_trainable_variables")
    if is_legacy(part):
        names = ("_trainable_weights", "_non_trainable_weights")
    listed = [each for name in names for each in vars(part).get(name, ())]
    weights = [getattr(each, "_value", each) for each in listed] if is_a(part, "Layer") else []
    return [each for each in weights if isinstance(each, tf.Variable)]


def key_of(variable: tf.Variable) -> str:
    """Returns the key by which an optimizer knows a variable."""
    return str(variable._unique_id)


def cast_variable(variable: tf.Variable) -> tf.Variable | None:
    """Returns the variable within an AutoCastVariable of tf_keras's mixed precision, or None."""
    return variable._variable if type(variable).__name__ == "AutoCastVariable" else None


def default_of(table: Any) -> tf.Tensor:
    return table._default_value


def vocabulary_table_parts(table: Any) -> tuple[Any, int, tf.DType]:
    return table._table, table._num_oov_buckets, table.key_dtype


def attributes_of_resource(resource: Any) -> dict[str, Any]:
    """Returns the attributes from which a resource makes its handle.

    The model of a SentencePiece tokenizer is such an attribute.
    """
    if type(resource)._initialize is not tf.saved_model.experimental.TrackableResource._initialize:
        raise TypeError(f"cannot copy the state of a {type(resource).__name__}")
    own = vars(resource).items()
    return {name: x for name, x in own if not name.startswith(("_self_", "_resource_handle"))}


def resource_from(kind: type, attributes: dict[str, Any]) -> Any:
    made: Any = object.__new__(kind)
    tf.saved_model.experimental.TrackableResource.__init__(made)
    vars(made).update(attributes)
    made._resource_handle = made._create_resource()
    return made


def without_traces(function: Any) -> tuple[Any, ...]:
    """What pickle needs to make a tf.function anew. One that has been called cannot be pickled."""
    return partial(tf.function, **options_of(function)), (function.python_function,)


def options_of(function: Any) -> dict[str, Any]:
    """The arguments that `tf.function` was given."""
    return {option: getattr(function, name) for option, name in _FUNCTION_OPTIONS.items()}
