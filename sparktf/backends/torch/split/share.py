"""Which rows of one batch a worker has, and its exchanges with the workers that have the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch

from sparktf.batches.order import boundary
from sparktf.errors import SparkTFError
from sparktf.exchange.transport import Transport

# With one row, a tensor's strides would not show where its rows lie, and workers would disagree.
FEWEST_ROWS = 2


@dataclass(eq=False)
class Sum:
    """A tensor that holds this worker's term until the sum over all workers replaces it."""

    values: torch.Tensor
    is_complete: bool = False


class Share:
    def __init__(self, transport: Transport, total: int, exact: bool = True) -> None:
        """`total` counts the rows of all workers. Unless `exact`, each draws its own numbers."""
        self.transport, self.total, self.exact = transport, total, exact
        starts = [boundary(total, rank, transport.size) for rank in range(transport.size + 1)]
        self._counts = [end - start for start, end in pairwise(starts)]
        self.start, self.count = starts[transport.rank], self._counts[transport.rank]
        self.gathering_operations: set[str] = set()
        # Those that travel with the next one that is needed. All workers have the same list.
        self.waiting: dict[Sum, None] = {}
        self._has_ended = False

    def gather(self, own: torch.Tensor) -> torch.Tensor:
        """Joins the workers' tensors, which have three axes and their rows in the middle one."""
        self._check_is_open()
        before, _, after = own.shape
        padded = own.new_zeros((before, max(self._counts), after), device="cpu")
        padded[:, : self.count] = own
        received = self.transport.gather(padded.view(-1).view(torch.uint8).numpy())
        parts = torch.tensor(received).view(own.dtype).view(-1, *padded.shape)
        rows = [part[:, :count] for part, count in zip(parts, self._counts, strict=True)]
        return torch.cat(rows, 1).to(own.device)

    def add_up(self, terms: Sequence[torch.Tensor]) -> None:
        """Replaces each of the `terms`, in place, by its sum over the workers."""
        self._check_is_open()
        by_type: dict[torch.dtype, list[torch.Tensor]] = {}
        for term in terms:
            by_type.setdefault(_sent_as(term.dtype), []).append(term)
        for dtype, alike in by_type.items():
            sent = torch.cat([term.reshape(-1).to(dtype) for term in alike])
            received = self.transport.sum(sent.cpu().numpy())
            total = torch.from_numpy(received if received.flags.writeable else received.copy())
            parts = total.to(sent.device).split([term.numel() for term in alike])
            for term, part in zip(alike, parts, strict=True):
                term.copy_(part.view(term.shape))

    def complete(self, needed: Sum | None = None) -> None:
        """Adds up the `needed` sum and all sums that are waiting, in one exchange."""
        if needed:
            self.waiting[needed] = None
        self.add_up([each.values for each in self.waiting])
        for each in self.waiting:
            each.is_complete = True
        self.waiting.clear()

    def end(self) -> None:
        """Completes the waiting sums, and refuses any later exchange.

        Call it after the step, when one worker may run code that the others do not.
        """
        self.complete()
        self._has_ended = True

    def _check_is_open(self) -> None:
        if self._has_ended:
            raise SparkTFError(
                "This tensor was kept from an earlier step, and has only one worker's rows. Keep "
                "sparktf.all_gather(tensor) in its place, or assign it to a variable or a buffer."
            )


def _sent_as(dtype: torch.dtype) -> torch.dtype:
    if dtype.is_floating_point:
        return torch.promote_types(dtype, torch.float32)
    return dtype if dtype.is_complex else torch.int64
