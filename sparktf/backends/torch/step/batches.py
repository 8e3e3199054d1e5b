"""Makes what a step gets from a worker's rows of each feed."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sparktf.backends.torch import arrays, keras_internals
from sparktf.backends.torch.arrays import Preprocess, Values
from sparktf.backends.torch.split.dispatch import as_batch
from sparktf.backends.torch.split.share import FEWEST_ROWS, Share
from sparktf.backends.torch.step.preprocessing import Preprocessing, gathered
from sparktf.exchange.collectives import Collectives
from sparktf.model.signature import Signature
from sparktf.model.signature.structures import arrange
from sparktf.model.signature.targets import Targets


@dataclass(frozen=True)
class Batch:
    data: Any  # as the model's `fit` would be given it
    real: Any  # arranged as the labels are: which of their positions are no padding, or None
    share: Share | None  # None if the tensors have all rows


class Batches:
    def __init__(
        self,
        signature: Signature,
        targets: Targets,
        preprocess: Preprocess | None,
        training: bool,
        workers: Collectives,
        exact: bool = True,
    ) -> None:
        self._signature, self._targets, self._workers = signature, targets, workers
        self._training, self._exact = training, exact
        self.feeds = [*signature.features, *targets.feeds]
        self.preprocessing = None
        if preprocess:
            self.preprocessing = Preprocessing(preprocess, signature, training, workers)
        self._device = torch.device(keras_internals.keras_device())
        self._copying = torch.cuda.Stream() if self._device.type == "cuda" else None

    def of_share(self, values: Values, total: int) -> Batch:
        workers = self._workers
        if workers.size > 1 and total >= FEWEST_ROWS * workers.size:
            return self._made(values, Share(workers.transport, total, self._exact))
        return self.of_all_rows(gathered(values, workers))

    def of_all_rows(self, values: Values) -> Batch:
        return self._made(values, None)

    def wait_for_copies(self) -> None:
        """Makes the GPU's later work wait for the batches that are being copied to it.

        Call it before a step, and before the batch after that step's is made.
        """
        if self._copying:
            torch.cuda.current_stream().wait_stream(self._copying)

    def _made(self, values: Values, share: Share | None) -> Batch:
        signature, targets, count = self._signature, self._targets, len(self._signature.features)
        lengths = [
            arrays.longest(*each) if each[0].ragged else []
            for each in zip(self.feeds, values, strict=True)
        ]
        if share and any(feed.ragged for feed in self.feeds):  # as one process would pad them
            by_feed = zip(*self._workers.gather_objects(lengths), strict=True)
            lengths = [np.max(each, axis=0).tolist() for each in by_feed]
        if self.preprocessing:
            x = self.preprocessing(values[:count], share)
        else:
            padded = list(map(arrays.padded, signature.features, values, lengths))
            x = arrange(signature.input_form, [feed.name for feed in signature.features], padded)
        rest = map(arrays.padded, targets.feeds, values[count:], lengths[count:])
        labels = [feed and next(rest) for feed in targets.labels]
        y = arrange(targets.form, targets.names, labels) if labels else None
        weight = self._weights(labels, list(rest))
        if signature.label_maker:
            x, y, *made = x
            weight = made[0] if made else weight
        data: Any = (x,) if isinstance(x, list | tuple) else x
        if weight is not None or y is not None:
            data = (x, y) if weight is None else (x, y, weight)
        real = self._real_positions(values[count:], lengths[count:]) if targets.padded else None
        data, real = arrays.map_arrays(lambda each: self._tensor(each, share), [data, real])
        return Batch(data, real, share)

    def _real_positions(self, values: Values, lengths: list[list[int]]) -> Any:
        targets, found = self._targets, {}
        for feed, rows, longest in zip(targets.feeds, values, lengths, strict=True):
            if feed in targets.padded:
                found[feed] = np.arange(longest[0]) < np.array([[len(row)] for row in rows])
        masks = [feed and found.get(feed) for feed in targets.labels]
        return arrange(targets.form, targets.names, masks)

    def _weights(self, labels: list[Any], weights: list[np.ndarray]) -> Any:
        targets = self._targets
        if targets.class_weight and self._training:
            # As in Keras, the largest entry of a one-hot label is its class, and others weigh 1.
            (label,) = (each.reshape(len(each), -1) for each in labels if each is not None)
            classes = label.argmax(1) if label.shape[1] > 1 else label[:, 0].round().astype(int)
            return np.array([targets.class_weight.get(x, 1) for x in classes.tolist()], "float32")
        if not targets.weighted:
            return weights[0] if weights else None
        named = dict(zip(targets.weighted, weights, strict=True))
        ones = np.ones(len(weights[0]), "float32")
        return arrange(targets.form, targets.names, [named.get(x, ones) for x in targets.names])

    def _tensor(self, array: np.ndarray, share: Share | None) -> torch.Tensor:
        """Copies an array to a tensor on the device. With a `share`, that acts as the whole batch.

        It must be a copy, since the model may change it and the rows may be cached.
        """
        tensor = torch.from_numpy(np.array(array, order="C"))
        if self._copying:
            with torch.cuda.stream(self._copying):
                tensor = tensor.pin_memory().to(self._device, non_blocking=True)
            tensor.record_stream(torch.cuda.current_stream())
        return as_batch(tensor, share) if share else tensor
