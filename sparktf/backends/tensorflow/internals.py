"""The private names of TensorFlow that sparktf reads, and what Keras attaches to its tensors."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from sparktf.errors import SparkTFError
from sparktf.model import private_names


def masked(tensor: tf.Tensor, mask: tf.Tensor) -> tf.Tensor:
    """A copy of a model's output that has another mask."""
    copy = with_attachments(tf.identity, tensor)
    copy._keras_mask = mask
    return copy


def with_attachments(function: Callable[[Any], Any], tensor: Any, *more: str) -> Any:
    """Applies a function to a tensor and to what losses look for on it: its mask and its logits."""
    result = function(tensor)
    for name in ("_keras_mask", "_keras_logits", *more):
        if (attached := getattr(tensor, name, None)) is not None:
            setattr(result, name, function(attached))
    return result


def owners_of(handles: list[tf.Tensor]) -> list[Any]:
    """The lookup tables behind these handles. A graph holds only the handle, and no way back."""
    wanted, kind = set(map(id, handles)), tf.saved_model.experimental.TrackableResource
    alive = (each for each in gc.get_objects() if kind in type(each).__mro__)
    return [each for each in alive if id(vars(each).get("_resource_handle_value")) in wanted]


@contextmanager
def keeping_tensorflows_seed() -> Iterator[None]:
    """Restores TensorFlow's global seed afterwards, with the state of its stream of seeds.

    Setting the old seed again would repeat the numbers that the program has drawn since.
    """
    context = private_names.find("tensorflow.python.eager.context:context")()
    seed, stream = context._seed, vars(context).get("_rng")
    try:
        yield
    finally:
        context._seed, context._rng = seed, stream


def check_tensorflow_has_not_started() -> None:
    """Raises if TensorFlow has started in this process.

    Its threads and its view of the GPUs, once they exist, do not survive a fork.
    """
    context = private_names.find("tensorflow.python.eager.context:context_safe")()
    if context is not None and (context._initialized or context._physical_devices is not None):
        raise RuntimeError("importing the libraries has started TensorFlow")


def uses_onednn() -> bool:
    """Returns whether TensorFlow uses oneDNN.

    TensorFlow chooses it by the processor, unless TF_ENABLE_ONEDNN_OPTS is set.
    """
    try:
        return bool(private_names.find("tensorflow.python.util._pywrap_util_port:IsMklEnabled")())
    except SparkTFError:
        return False


def bodies_of(operation: tf.Operation) -> list[Any]:
    """The graphs that a loop, a condition or a call runs. A loop's condition comes first."""
    kind, inputs = operation.type, list(operation.inputs)
    if kind.endswith("While"):
        functions = {"_cond_graph": "cond", "_body_graph": "body"}
    elif kind in ("If", "StatelessIf"):
        functions, inputs = (
            {"_true_graph": "then_branch", "_false_graph": "else_branch"},
            inputs[1:],
        )
    elif kind.endswith("PartitionedCall"):
        functions = {"_called_graph": "f"}
    elif kind.endswith("Case"):
        count = len(operation.get_attr("branches"))
        return [getattr(operation, f"_branch_graph_{at}") for at in range(count)]
    else:
        return []
    read = private_names.find("tensorflow.python.ops.control_flow_util_v2:get_func_graph")
    for kept, name in functions.items():
        if getattr(operation, kept, None) is None:  # it was loaded, and not traced
            shapes = [each.shape for each in inputs]
            setattr(operation, kept, read(operation, shapes, operation.get_attr(name).name))
    return [getattr(operation, kept) for kept in functions]
