"""Saves and restores the Params of an estimator that are not JSON."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import cloudpickle

from sparktf import _backend
from sparktf.backends.trained import Trained
from sparktf.engine.callback_setup import portable
from sparktf.errors import SparkTFError
from sparktf.ml.model import COLUMN_PARAMS, KerasModel
from sparktf.ml.persistence import Reader

PARAMS = ("model", "preprocess", "callbacks", "on_epoch", "validation_data")
_ON_EPOCH = "on_epoch.pkl"
_START, _START_PARAMS = "network", "model.json"  # of a KerasModel to train on


def parts(values: Mapping[str, Any]) -> dict[str, Any]:
    model, found = values["model"], dict[str, Any]()
    if isinstance(model, KerasModel):
        found[_START_PARAMS] = json.dumps(model._given([*COLUMN_PARAMS, "config"])).encode()
        model = model._trained()
        model.check_backend()
        found[_START] = model.to_save()
    callbacks = portable(values["callbacks"])
    found |= _backend.module("driver.saved_code").parts(model, values["preprocess"], callbacks)
    if values.get("on_epoch"):  # an estimator out of an older pickle lacks the Param
        try:
            found[_ON_EPOCH] = cloudpickle.dumps(values["on_epoch"])
        except Exception as error:
            raise SparkTFError(
                f"Cannot save `on_epoch`: {error}. Clear it first, with setParams(on_epoch=None)."
            ) from error
    return found


def restore(reader: Reader) -> dict[str, Any]:
    reader.check_backend()
    start = Trained.filled_by(partial(reader.download, _START)) if _START in reader.parts else None
    model, preprocess, callbacks = _backend.module("driver.saved_code").restore(reader, start)
    if start:
        model = KerasModel._of(start, {}).setParams(**json.loads(reader.read(_START_PARAMS)))
    return {
        "model": model,
        "preprocess": preprocess,
        "callbacks": callbacks or None,
        "on_epoch": reader.load_pickles(_ON_EPOCH) if _ON_EPOCH in reader.parts else None,
    }
