"""The shapes and types of what a model's steps get."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.signature import fixed_batch, preprocessor, tensors
from sparktf.backends.tensorflow.signature.tensors import Preprocess
from sparktf.model import tasks
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets

_STEPS = ("train_step", "test_step", "predict")


@dataclass(frozen=True)
class BatchSpecs:
    # Nested TensorSpecs for each of `_STEPS`, "preprocess" and "augmentation" that is to be traced.
    # "raw train_step" and "raw test_step" are for a model's preprocessor, which "predict" includes.
    specs: Mapping[str, Any]

    @classmethod
    def of(
        cls,
        model: keras.Model,
        signature: Signature,
        preprocess: Preprocess | None,
        targets: Targets | None = None,
    ) -> "BatchSpecs":
        """Finds the specs of what each step gets. Without `targets`, only those for predicting."""
        in_graph = preprocess and tensors.in_graph(preprocess)
        feeds = [*signature.features, *(targets.feeds if targets else ())]
        rows, specs = fixed_batch.required_rows(model), {}

        def spec_of(tensor: Any) -> Any:
            if tensor is None:
                return None
            shape = [rows, *tensor.shape[1:]] if tensor.shape.rank else tensor.shape
            return tf.TensorSpec(shape, tensor.dtype)

        own_preprocessor = tf.function(preprocessor.function_of(model))

        def arrange(parts: Any) -> None:
            given = [tensors.from_parts(*each) for each in zip(feeds, parts, strict=True)]
            features = tensors.serving_input(signature, given[: len(signature.features)])
            batches = {}
            if not signature.unservable:
                batches["predict"] = tensors.model_input(signature, features, in_graph)
            if targets:
                unweighted = replace(targets, class_weight=None)
                for name, own in (("train_step", targets), ("test_step", unweighted)):
                    raw = tensors.training_batch(signature, own, in_graph, given)
                    batches[name] = raw
                    if tasks.has_preprocessor(model):
                        batches[name], batches[f"raw {name}"] = own_preprocessor(raw), raw
            specs.update(tf.nest.map_structure(spec_of, batches))

        parts = [tensors.part_specs(feed) for feed in feeds]
        tf.function(arrange, autograph=False).get_concrete_function(parts)
        if preprocess:
            specs["preprocess"] = tensors.serving_spec(signature)
            if targets and tensors.takes_training(preprocess):
                specs["augmentation"] = specs["preprocess"]
        return cls(specs)

    def only(self, *names: str) -> "BatchSpecs":
        return BatchSpecs({name: spec for name, spec in self.specs.items() if name in names})

    def without(self, name: str) -> "BatchSpecs":
        return self.only(*(self.specs.keys() - {name}))

    def to_plain(self) -> dict[str, Any]:
        """Returns the specs of the model's own steps alone, as data for JSON."""
        return {name: _to_plain(spec) for name, spec in self.only(*_STEPS).specs.items()}

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> "BatchSpecs":
        return cls({name: _from_plain(each) for name, each in plain.items()})


def _to_plain(spec: Any) -> Any:
    if spec is None:
        return None
    if isinstance(spec, tf.TensorSpec):
        return ["tensor", [None if spec.shape.rank is None else list(spec.shape), spec.dtype.name]]
    if isinstance(spec, Mapping):
        return ["dict", {key: _to_plain(each) for key, each in spec.items()}]
    return ["list" if isinstance(spec, list) else "tuple", list(map(_to_plain, spec))]


def _from_plain(plain: Any) -> Any:
    match plain:
        case ["tensor", [shape, dtype]]:
            return tf.TensorSpec(shape, dtype)
        case ["dict", items]:
            return {key: _from_plain(each) for key, each in items.items()}
        case ["list", items]:
            return list(map(_from_plain, items))
        case ["tuple", items]:
            return tuple(map(_from_plain, items))
    return None
