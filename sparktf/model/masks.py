"""What a model's layers tell of whether zero padding can leave its results as they are."""

from typing import Any

import keras
import numpy as np

from sparktf.model.keras_internals import all_layers, drops_mask, is_keras_own
from sparktf.model.keras_versions import has_16_bits
from sparktf.model.libraries import is_a


def may_mask(model: keras.Model) -> bool:
    return any(map(_may_make_mask, all_layers(model)))


def advice(model: keras.Model) -> str | None:
    """For a model that makes a mask and yet feels padding: where the mask is lost."""
    layer = next(filter(drops_mask, all_layers(model)[1:]), None)
    if layer is None:
        return None
    return (
        f"Keras drops the mask at {layer.name} ({type(layer).__name__}). Give all rows one length, "
        "or hand the mask to each later layer yourself, as in LSTM(8)(x, mask=not_equal(ids, 0))."
    )


def agree(model: keras.Model, plain: list[Any], padded: list[Any]) -> bool:
    """Whether the outputs for rows without padding are, up to rounding, the start of the others."""
    tolerance = 1e-2 if any(map(has_16_bits, all_layers(model))) else 1e-5
    for alone, longer in zip(plain, padded, strict=True):
        alone = np.asarray(alone, np.float64)
        longer = np.asarray(longer, np.float64)[tuple(map(slice, alone.shape))]
        if not np.allclose(alone, longer, rtol=0, atol=tolerance * np.abs(alone).max()):
            return False
    return True


def _may_make_mask(layer: keras.Layer) -> bool:
    masks = is_a(layer, "layers.Masking") or getattr(layer, "mask_zero", False)
    return bool(masks) or not is_keras_own(type(layer).compute_mask)
