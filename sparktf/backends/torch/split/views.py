"""Rules for the operations that give another view of a tensor's memory."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from sparktf.backends.torch.split.calls import Call
from sparktf.backends.torch.split.tensors import Axis, Rows


def _keeping_rows(names: tuple[str, ...], call: Call, **replaced: Any) -> Any:
    """Makes a view of this worker's rows, and finds their axis in it by their unchanged stride.

    `names` are the arguments with the axes that the view cuts, which must not be that of the rows.
    """
    lead = call.lead
    if lead.is_gathered or any(call.at in call.axes_in(name) for name in names):
        return NotImplemented
    rows = lead.own.stride(call.at), call.own_length
    found = call.on(call.given | {"self": lead.own} | replaced)
    views = [found] if isinstance(found, torch.Tensor) else found
    axes = [list(zip(each.stride(), each.shape, strict=True)) for each in views]
    if any(each.count(rows) != 1 for each in axes):
        return NotImplemented
    placed = [
        Rows.of(view, lead.axis.moved(each.index(rows)), call.share, lead.memory)
        for view, each in zip(views, axes, strict=True)
    ]
    return placed[0] if isinstance(found, torch.Tensor) else placed


def _slice(call: Call) -> Any:
    reaches_end = call["end"] is None or call["end"] >= call.lead.shape[call["dim"]]
    takes_all = not call["start"] and reaches_end and call["step"] == 1
    return _keeping_rows(() if takes_all else ("dim",), call)


def _expand(call: Call) -> Any:
    size = call["size"]
    return _keeping_rows((), call, size=call.own_shape(size, call.at + len(size) - call.lead.ndim))


def _reshape(call: Call) -> Any:
    """Views this worker's rows in a new shape, if the rows stay within one axis of it."""
    lead, (at, outer, inner) = call.lead, call.lead.axis
    if lead.is_gathered or call["size"] is None:  # the latter is a view as another type
        return NotImplemented
    known = math.prod(each for each in call["size"] if each != -1)
    shape = [lead.numel() // (known or 1) if each == -1 else each for each in call["size"]]
    before = math.prod(lead.shape[:at]) * outer
    after = math.prod(lead.shape[at + 1 :]) * inner
    for new in range(len(shape)) if math.prod(shape) == lead.numel() else ():
        outside, inside = math.prod(shape[:new]), math.prod(shape[new + 1 :])
        if before % outside == 0 and after % inside == 0:
            axis = Axis(new, before // outside, after // inside)
            shape[new] = axis.outer * call.share.count * axis.inner
            return Rows.of(lead.own.view(shape), axis, call.share, lead.memory)
    return NotImplemented


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(
        ["alias", "detach", "t", "transpose", "permute", "squeeze", "unsqueeze"],
        partial(_keeping_rows, ()),
    ),
    **dict.fromkeys(
        ["select", "split", "split_with_sizes", "unsafe_split", "unbind"],
        partial(_keeping_rows, ("dim",)),
    ),
    "unfold": partial(_keeping_rows, ("dimension",)),
    "diagonal": partial(_keeping_rows, ("dim1", "dim2")),
    "slice": _slice,
    "expand": _expand,
    "view": _reshape,
    "_unsafe_view": _reshape,
}
