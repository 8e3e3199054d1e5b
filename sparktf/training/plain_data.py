"""Python values as JSON and NumPy arrays, which unlike a pickle cannot run code when read."""

from typing import Any

import numpy as np

_AS_THEY_ARE = (type(None), bool, int, float, str)


def is_plain(value: Any) -> bool:
    try:
        encode(value, [])
    except (TypeError, RecursionError):
        return False
    return True


def encode(value: Any, arrays: list[np.ndarray]) -> Any:
    """Returns `value` in a form that JSON can hold, and adds the arrays in it to `arrays`.

    It takes no subclasses, which would come back changed.
    """
    kind = type(value)
    if kind in _AS_THEY_ARE:
        return value
    if kind is list:
        return [encode(each, arrays) for each in value]
    if kind is tuple:
        return {"tuple": encode(list(value), arrays)}
    if kind is dict:
        return {"dict": encode(list(map(list, value.items())), arrays)}
    if kind is np.ndarray and _holds_numbers(value):
        arrays.append(value)
        return {"array": len(arrays) - 1}
    if isinstance(value, np.generic) and _holds_numbers(value):
        return {"number": [value.item(), value.dtype.name]}
    raise TypeError(f"{kind.__name__} is not plain data")


def decode(encoded: Any, arrays: list[np.ndarray]) -> Any:
    match encoded:
        case list():
            return [decode(each, arrays) for each in encoded]
        case {"tuple": items}:
            return tuple(decode(items, arrays))
        case {"dict": pairs}:
            return dict(decode(pairs, arrays))
        case {"array": index}:
            return arrays[index]
        case {"number": [number, dtype]}:
            return np.dtype(dtype).type(number)
    return encoded


def _holds_numbers(value: np.ndarray | np.generic) -> bool:
    return value.dtype.kind in "biuf" and value.dtype.itemsize <= 8
