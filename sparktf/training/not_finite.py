"""The error for a loss that has become NaN or infinite."""

from sparktf.errors import SparkTFError


class NotFiniteError(SparkTFError):
    """Says what became NaN and when, but not why."""

    def explained(self, rows: list[str | None]) -> SparkTFError:
        """Returns an error that adds the likely cause. `rows` has each worker's `first_nan_row`."""
        keep = 'With missing="keep", fill every NaN in `preprocess`.'
        row = next(filter(None, rows), None)
        if row is None:
            return SparkTFError(
                f"{self} Lower the learning rate, scale the features, or set clipnorm. {keep}"
            )
        return SparkTFError(
            f"{self} The rows are the cause: even before training, the model gives NaN or "
            f"infinity for the row with {row}. An empty text or sequence does that under masked "
            f"pooling. Filter such rows out, or fill them. {keep}"
        )
