"""Tensors that stand for those of one process, and hold this worker's rows or its term of a sum."""

import math
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from sparktf.backends.torch import internals
from sparktf.backends.torch.split.share import Share, Sum


class Axis(NamedTuple):
    """Where a tensor has its rows. A reshape may have merged them with the axes around them."""

    at: int
    outer: int = 1
    inner: int = 1  # so the axis has the length outer * rows * inner

    def moved(self, at: int) -> "Axis":
        return Axis(at, self.outer, self.inner)


class Split(torch.Tensor):
    __torch_function__ = internals.NO_TORCH_FUNCTION
    own: torch.Tensor
    share: Share
    dispatch: Callable[..., Any]  # set by dispatch.py, which needs these classes

    @classmethod
    def __torch_dispatch__(
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return Split.dispatch(operation, args, kwargs or {})

    def whole(self) -> torch.Tensor:
        """Returns the tensor that one process would have. All workers must call it together."""
        raise NotImplementedError

    # These read a tensor's memory without an operation.
    def numpy(self, *, force: bool = False) -> Any:
        return self.whole().numpy(force=force)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise pickle.PicklingError("this tensor has only one worker's part")

    def tolist(self) -> Any:
        return self.whole().tolist()

    def __repr__(self) -> str:
        """Shows only this worker's part, with no exchange, since one worker alone may print."""
        return f"<one worker's part of a tensor of shape {tuple(self.shape)}: {self.own}>"


@dataclass(eq=False)
class Memory:
    """What a tensor and its views share: blocks of this worker's rows, end to end."""

    own: torch.Tensor
    row_size: int  # within one block
    # Once a view or a change has needed the others' rows, this replaces `own` for good.
    whole: torch.Tensor | None = None


class Rows(Split):
    axis: Axis
    memory: Memory

    @classmethod
    def of(cls, own: torch.Tensor, axis: Axis, share: Share, memory: Memory | None = None) -> Any:
        """Wraps this worker's rows in a tensor of the whole batch's shape.

        For a view, `memory` is that of the tensor that it views.
        """
        shape = list(own.shape)
        if shape == [0]:  # a result that the operation does not make on this device
            return own
        shape[axis.at] = axis.outer * share.total * axis.inner
        if not own.numel():
            return own.new_empty(shape)
        if memory is None:
            own = own if _is_dense(own) else own.clone()
            memory = Memory(own, own.stride(axis.at) * axis.inner)
        block = memory.row_size * share.count
        gap = memory.row_size * (share.total - share.count)
        strides = [each + each // block * gap for each in own.stride()]
        offset = own.storage_offset()
        made = internals.wrapper(cls, shape, strides, offset + offset // block * gap, own)
        made.own, made.axis, made.share, made.memory = own, axis, share, memory
        return made

    @property
    def is_gathered(self) -> bool:
        return self.memory.whole is not None

    def whole(self) -> torch.Tensor:
        if self.memory.whole is not None:
            return self.memory.whole.as_strided(self.shape, self.stride(), self.storage_offset())
        before = math.prod(self.shape[: self.axis.at]) * self.axis.outer
        joined = self.share.gather(self.own.reshape(before, self.share.count, -1)).view(self.shape)
        return joined if self.is_contiguous() else self.like_the_batch().copy_(joined)

    def numpy(self, *, force: bool = False) -> Any:
        self.gather_memory()  # so that a change to the array reaches the tensor
        return super().numpy(force=force)

    def gather_memory(self) -> None:
        """Fetches the other workers' rows of the memory that this tensor shares with its views.

        Afterwards `whole` gives a view, through which a change reaches all other views.
        """
        memory = self.memory
        if memory.whole is None:
            flat = memory.own.as_strided([memory.own.numel()], [1])
            blocks = flat.view(-1, self.share.count, memory.row_size)
            memory.whole = self.share.gather(blocks).view(-1)

    def like_the_batch(self) -> torch.Tensor:
        """Returns an empty tensor in the shape and the order that one process would have."""
        layout = torch.empty_strided(self.shape, self.stride(), dtype=self.dtype, device="meta")
        return torch.empty_like(layout, device=self.device)


class Term(Split):
    part_of: Sum

    @classmethod
    def of(cls, own: torch.Tensor, share: Share, total: Sum | None = None) -> Any:
        """Wraps this worker's term of a sum. For a view, `total` is the sum that it views."""
        if total is None:
            total = Sum(own)
            share.waiting[total] = None
        made = internals.wrapper(cls, own.shape, own.stride(), own.storage_offset(), own)
        made.own, made.share, made.part_of = own, share, total
        return made

    def whole(self) -> torch.Tensor:
        if not self.part_of.is_complete:
            self.share.complete(self.part_of)
        return self.own

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles a complete sum as a plain tensor. An optimizer may keep one as its momentum."""
        if not self.part_of.is_complete:
            return super().__reduce_ex__(protocol)
        return self.own.detach().clone().__reduce_ex__(protocol)


def whole(value: Any) -> Any:
    """Gives any argument of an operation as one process would have it."""
    if isinstance(value, Split):
        return value.whole()
    return [whole(each) for each in value] if isinstance(value, list | tuple) else value


def own_rows(tensor: Any, axis: Axis, share: Share) -> torch.Tensor:
    """Returns this worker's part of any tensor along that axis."""
    is_rows = type(tensor) is Rows
    if is_rows and tensor.axis == axis and tensor.share is share and not tensor.is_gathered:
        return tensor.own
    tensor = whole(tensor)
    if axis.outer == 1:
        return tensor.narrow(axis.at, share.start * axis.inner, share.count * axis.inner)
    apart = tensor.unflatten(axis.at, (axis.outer, share.total, axis.inner))
    return apart.narrow(axis.at + 1, share.start, share.count).flatten(axis.at, axis.at + 2)


def _is_dense(tensor: torch.Tensor) -> bool:
    """Tells whether a tensor fills its memory from the start, in any order of its axes."""
    if tensor.storage_offset():
        return False
    if tensor.is_contiguous():
        return True
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride)[::-1]).is_contiguous()
