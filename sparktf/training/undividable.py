"""The error of a worker whose step is right only on the whole batch."""

from sparktf.errors import SparkTFError

_ADVICE = (
    ". So one worker trains it, on the whole batch. To use more, compare rows inside a layer, a "
    "keras.Loss or compute_loss, or pass them through sparktf.all_gather first. Or accept a model "
    "that differs with the number of workers, with exact=False."
)
_PREFIX = "stopped: "


class UndividableError(SparkTFError):
    @classmethod
    def because(cls, reason: str) -> "UndividableError":
        return cls(reason + _ADVICE)

    @staticmethod
    def text_within(error: SparkTFError) -> str | None:
        """Returns the message of an UndividableError within `error`, or None if it has none.

        A worker's error reaches the driver as text, with the worker's name before it.
        """
        before, found, _ = str(error).partition(_ADVICE)
        return before.partition(_PREFIX)[2] + found if found else None
