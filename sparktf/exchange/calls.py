"""What a worker says of a collective with each message, so that its peers can compare."""

import struct
from typing import NamedTuple

import numpy as np

from sparktf.errors import SparkTFError

_LAYOUT = struct.Struct("<Q8s16sQ")
CALL_BYTES = _LAYOUT.size


class Call(NamedTuple):
    step: int
    operation: str
    dtype: str
    values: int

    @classmethod
    def on(cls, step: int, operation: str, array: np.ndarray) -> "Call":
        return cls(step, operation, array.dtype.type.__name__, array.size)

    @classmethod
    def unpack(cls, packed: bytes) -> "Call":
        """Decodes any CALL_BYTES bytes.

        The result serves error messages only: no peer decides what is read.
        """
        step, operation, dtype, values = _LAYOUT.unpack(packed)
        return cls(step, _text(operation), _text(dtype), values)

    def pack(self) -> bytes:
        return _LAYOUT.pack(self.step, self.operation.encode(), self.dtype.encode(), self.values)

    def __str__(self) -> str:
        return f"a {self.operation} of {self.values} {self.dtype} values after step {self.step}"


def check_same_call(own: bytes, peer: int, theirs: bytes) -> None:
    if own != theirs:
        raise SparkTFError(
            f"The workers are out of step: this one is at {Call.unpack(own)}, and rank {peer} at "
            f"{Call.unpack(theirs)}. Every worker must take the same gradients and make the same "
            "calls of all_gather, whatever its rows or its rank. Or use num_workers=1."
        )


def _text(field: bytes) -> str:
    return field.rstrip(b"\0").decode("ascii", "replace")
