"""The error of a worker whose step is right only on the whole batch."""

from sparktf.errors import SparkTFError

_WAYS_OUT = (
    ". So one worker trains it, on the whole batch. To use more, compare rows inside a layer, a "
    "keras.Loss or compute_loss, or pass them through sparktf.all_gather first. Or accept a model "
    "that differs with the number of workers, with exact=False."
)
_PREFIX = "stopped: "


class UndividableError(SparkTFError):
    @classmethod
    def because(cls, reason: str) -> "UndividableError":
        return cls(reason + _WAYS_OUT)

    @staticmethod
    def text_within(error: SparkTFError) -> str | None:
        """A worker's error reaches the driver as text, with the worker's name before it."""
        before, found, _ = str(error).partition(_WAYS_OUT)
        return before.partition(_PREFIX)[2] + found if found else None
