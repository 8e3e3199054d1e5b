"""The error of a worker whose step is right only on the whole batch."""

from sparktf.errors import SparkTFError

_MOVE_THE_MIXING = (
    "compare rows inside a layer, a keras.Loss or compute_loss, or pass them through "
    "sparktf.all_gather first"
)
_ENDING = " Or accept a model that differs with the number of workers, with exact=False."
_PREFIX = "stopped: "


class UndividableError(SparkTFError):
    @classmethod
    def because(cls, reason: str, advice: str = _MOVE_THE_MIXING) -> "UndividableError":
        outcome = "So one worker trains it, on the whole batch."
        return cls(f"{reason}. {outcome} To use more, {advice}.{_ENDING}")

    @staticmethod
    def text_within(error: SparkTFError) -> str | None:
        """Returns the message of an UndividableError within `error`, or None if it has none.

        A worker's error reaches the driver as text, with the worker's name before it.
        """
        before, found, _ = str(error).partition(_ENDING)
        return before.partition(_PREFIX)[2] + found if found else None
