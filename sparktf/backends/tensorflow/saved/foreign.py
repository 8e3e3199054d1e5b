"""Makes a TrainedModel of a SavedModel that has no Keras model beside it."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from sparktf.backends.tensorflow.saved import loading
from sparktf.backends.tensorflow.saved.trained_model import TrainedModel
from sparktf.backends.tensorflow.signature import graphs
from sparktf.columns.feeds import Feed
from sparktf.errors import SparkTFError
from sparktf.model.saved import files
from sparktf.model.signature import ColumnSpec, Entry, Output, Signature, assign
from sparktf.store.location import Location

_DEFAULTS = ("serving_default", "default")
# Nothing tells how wide its layers are. This keeps a call to 32 images of 224 x 224.
_WIDTH_PER_INPUT = 8


def is_saved_model(location: Location) -> bool:
    return location.is_directory() and (location / "saved_model.pb").exists()


def download_tree(origin: Location, destination: Path) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    for child in origin.children():
        if child.is_directory():
            download_tree(child, destination / child.name)
        else:
            child.download(destination / child.name)


def wrap(
    origin: Location, key: str | None, output: str | None, columns: ColumnSpec
) -> TrainedModel:
    trained = TrainedModel()
    directory = trained.directory / files.SAVED_MODEL
    download_tree(origin, directory)
    described = directory / files.EXTRA / files.SIGNATURE
    if described.exists() and key is None and output is None:  # sparktf has exported it
        signature = Signature.from_json(described.read_text()).bound_to(columns)
    else:
        try:
            signature = _signature(directory, key, output, columns)
        except SparkTFError:
            raise
        except Exception as error:
            reason = f"{type(error).__name__}: {str(error)[:1000]}"
            raise SparkTFError(
                f"TensorFlow cannot open the SavedModel {origin}. {reason}"
            ) from error
    shutil.rmtree(directory / files.EXTRA, ignore_errors=True)
    (trained.directory / files.SIGNATURE).write_text(
        replace(signature, is_graph_only=True).to_json()
    )
    return trained


def _signature(
    directory: Path, key: str | None, output: str | None, columns: ColumnSpec
) -> Signature:
    graphs_by_tags = SavedModel.FromString((directory / "saved_model.pb").read_bytes()).meta_graphs
    all_tags = [tuple(each.meta_info_def.tags) for each in graphs_by_tags]
    tags = min(all_tags, key=lambda each: (each != ("serve",), len(each)))
    loaded = loading.load_saved_model(directory, tags)
    key = _chosen(key, loaded.signatures)
    function = loaded.signatures[key]
    inputs, results = _inputs(function), dict(sorted(function.structured_outputs.items()))
    if output is not None and output not in results:
        raise SparkTFError(f"The signature {key!r} has no output {output!r}, only {list(results)}.")
    results = {output: results[output]} if output else results
    rows = _rows_in_a_call(key, {**inputs, **results})
    groups = assign(columns, list(inputs), "dict", "feature_cols", "input")
    feeds = tuple(
        Feed(name, group, spec.dtype.name, tuple(spec.shape[1:]), ragged=None in spec.shape[1:])
        for (name, spec), group in zip(inputs.items(), groups, strict=True)
    )
    squashed = graphs.squashed_outputs(function)
    outputs = tuple(
        Output(name, tuple(spec.shape[1:]), spec.dtype.name, "none", logits=name not in squashed)
        for name, spec in results.items()
    )
    widest = _WIDTH_PER_INPUT * sum(spec.shape[1:].num_elements() or 1 for spec in inputs.values())
    return Signature(feeds, "dict", outputs, "dict", widest=widest, entry=Entry(key, tags, rows))


def _inputs(function: Any) -> dict[str, Any]:
    return dict(sorted(function.structured_input_signature[1].items()))


def _chosen(key: str | None, signatures: Any) -> str:
    usual = [name for name in _DEFAULTS if name in signatures] or list(signatures)
    if key in signatures or (key is None and len(usual) == 1):
        return key or usual[0]
    if not signatures:
        raise SparkTFError(
            "This SavedModel has no signatures. Save it again with tf.saved_model.save(model, "
            "path, signatures=function.get_concrete_function(...))."
        )
    listed = "; ".join(
        f"{name!r} takes {list(_inputs(each))} and gives {sorted(each.structured_outputs)}"
        for name, each in signatures.items()
    )
    problem = "several signatures" if key is None else f"no signature {key!r}"
    raise SparkTFError(f"This SavedModel has {problem}. Choose one as `signature`: {listed}.")


def _rows_in_a_call(key: str, specs: dict[str, Any]) -> int | None:
    for name, spec in specs.items():
        is_dense = isinstance(spec, tf.Tensor | tf.TensorSpec)
        if not (is_dense and spec.shape.rank and spec.shape[0] in (None, 1)):
            raise SparkTFError(
                f"In the signature {key!r}, {name!r} is {spec}. Inputs and outputs must be dense, "
                "with a known rank and the rows as their first axis, of any length or of 1. Choose "
                "one result with `output`, or save a signature that has such shapes."
            )
    return 1 if any(spec.shape[0] == 1 for spec in specs.values()) else None
