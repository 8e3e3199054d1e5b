"""What a model's layers tell of whether zero padding can leave its results as they are."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import keras
import numpy as np

from sparktf.model.keras_internals import all_layers, drops_mask, is_keras_own
from sparktf.model.keras_versions import has_16_bits
from sparktf.model.libraries import is_a

TRIED_ROWS = 8
# Without padding and with it. A single position shows what a maximum over many would hide.
TRIED_LENGTHS = (1, 4), (3, 5), (8, 13)
_ID_LIMITS = (120, 8, 3)


def may_mask(model: keras.Model) -> bool:
    return any(map(_may_make_mask, all_layers(model)))


def advice(model: keras.Model) -> str | None:
    """Says which layer drops a model's mask and what to do, or returns None if no layer does.

    It is for a model that makes a mask, and whose results padding changes all the same.
    """
    layer = next(filter(drops_mask, all_layers(model)[1:]), None)
    if layer is None:
        return None
    return (
        f"Keras drops the mask at {layer.name} ({type(layer).__name__}). Give all rows one length, "
        "or hand the mask to each later layer yourself, as in LSTM(8)(x, mask=not_equal(ids, 0))."
    )


def agree(model: keras.Model, plain: list[Any], padded: list[Any]) -> bool:
    """Tells whether the `plain` outputs are, up to rounding, the start of the `padded` ones."""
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


def varied_rows(
    inputs: Sequence[tuple[Sequence[int], str]],
    mask: int | None,
    call: Callable[[list[np.ndarray]], Any],
) -> list[np.ndarray]:
    """Invents arrays of these shapes and types, in which a model that feels padding will show it.

    The first ids of a vocabulary are special, and may have no embedding. So each input gets the
    widest range of ids for which `call` works. None is 0, and the input at `mask` has only ones.
    """
    random, found = np.random.default_rng(0), []
    for at, (shape, dtype) in enumerate(inputs):
        if dtype == "string":
            found.append(np.full(shape, "a", object))
        else:
            is_quantity = "float" in dtype and at != mask
            values = random.uniform(1, 2, shape) if is_quantity else np.ones(shape)
            found.append(values.astype(dtype))
    for at, (shape, dtype) in enumerate(inputs):
        for limit in _ID_LIMITS if at != mask and dtype not in ("string", "bool") else ():
            ids = random.integers(1, limit, shape).astype(dtype)
            with suppress(Exception):
                call([*found[:at], ids, *found[at + 1 :]])
                found[at] = ids
                break
    return found
