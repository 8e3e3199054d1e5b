"""A model that has been loaded for scoring."""

import random
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from sparktf.backends.torch import arrays, settings
from sparktf.backends.torch.arrays import Values
from sparktf.backends.torch.network import as_tensors, predicted, to_numpy
from sparktf.backends.torch.saved import network_files
from sparktf.columns.arrays import Columns
from sparktf.columns.failing_rows import RowError
from sparktf.errors import SparkTFError
from sparktf.model.keras_internals import seed_states
from sparktf.model.signature import Signature

# On a CPU: enough for large matrix products, and few enough for its cache.
_TOKENS_IN_A_GROUP = 512
_MORE_ON_A_GPU = 16


class Loaded:
    def __init__(
        self,
        folder: Path,
        signature: Signature,
        chosen: Mapping[str, Any] | None = None,
        device: str = "cpu",
    ) -> None:
        """Loads the model from `folder`. `chosen` has the settings of the model's driver."""
        self._signature, self._settings, self._device = signature, chosen or {}, device
        with self._in_force():
            self._network = network_files.read(folder)
            # Without new seeds, all tasks would draw the same numbers.
            for state in seed_states(self._network.model) if signature.is_random else ():
                state.assign([random.SystemRandom().randrange(1 << 30), 0])

    def score(self, bound: Signature, columns: Columns, slice_rows: int) -> list[np.ndarray]:
        """Gives each output for the rows of these columns.

        `bound` is the model's signature with the names of these columns.
        """
        return self.predict(arrays.converted(bound, columns), slice_rows)

    def predict(self, values: Values, slice_rows: int = 32) -> list[np.ndarray]:
        """Gives each output, in the order of the rows."""
        groups = list(self._groups(values, slice_rows))
        with self._in_force():
            found = [self._on_group([each[rows] for each in values]) for rows in groups]
        places = np.argsort(np.concatenate(groups))
        return [np.concatenate(each)[places] for each in zip(*found, strict=True)]

    @contextmanager
    def _in_force(self) -> Iterator[None]:
        with keras.device(self._device), settings.in_force(self._settings):
            yield

    def _groups(self, values: Values, slice_rows: int) -> Iterator[np.ndarray]:
        """Yields the positions of the rows for each call of the model.

        Where `preprocess` pads, rows of similar lengths go together.
        """
        scale, count = 1 if self._device == "cpu" else _MORE_ON_A_GPU, len(values[0])
        if not self._signature.trims_padding:
            yield from np.split(
                np.arange(count), range(scale * slice_rows, count, scale * slice_rows)
            )
            return
        sizes = arrays.sizes(values)
        order = np.argsort(-sizes, kind="stable")
        while len(order):
            most = max(1, int(scale * _TOKENS_IN_A_GROUP / max(sizes[order[0]], 4)))
            yield order[:most]
            order = order[most:]

    def _on_group(self, values: Values) -> list[np.ndarray]:
        signature, network = self._signature, self._network
        inputs = arrays.model_input(signature, values, network.preprocess)
        is_as_tried = arrays.shapes_of(inputs) == arrays.shapes_of(network.probe.inputs)
        may_pad = network.preprocess and not (is_as_tried or signature.trims_padding)
        if may_pad and len(values[0]) > 1:  # the rows of its trial had no padding to try
            alone = [
                self._on_group([x[at : at + 1] for x in values]) for at in range(len(values[0]))
            ]
            return [np.concatenate(each) for each in zip(*alone, strict=True)]
        try:
            result = predicted(network.model, as_tensors(inputs))
        except IndexError as error:  # such as an id that its table lacks
            raise RowError(_cause_of(error)) from error
        if signature.output_form == "dict":
            result = [result[output.name] for output in signature.outputs]
        found = list(map(to_numpy, keras.tree.flatten(result)))
        for output, array in zip(signature.outputs, found, strict=True):
            if any(
                n not in (None, own) for n, own in zip(output.shape, array.shape[1:], strict=True)
            ):
                raise SparkTFError(
                    f"The model gives {array.shape[1:]} for a row, and gave {output.shape} for "
                    "those that it was first tried on. Have `preprocess` pad to one fixed length."
                )
        return found


def _cause_of(error: Exception) -> str:
    """Returns only the cause from the message of an error in a layer.

    Keras puts the layer before the cause, and the arguments after it.
    """
    cause = str(error).partition("Arguments received")[0].strip().splitlines()[-1]
    return re.sub(r"\x1b\[\d+m", "", cause).rstrip(".")
