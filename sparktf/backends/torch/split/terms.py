"""Applies linear operations to a worker's term of a sum, so that many sums can travel together."""

from typing import Any

import torch

from sparktf.backends.torch.split.calls import schema_of
from sparktf.backends.torch.split.tensors import Term, whole

# By name, the positions in which an operation is linear, one at a time.
_LINEAR = {"mul": (0, 1), "mm": (0, 1), "bmm": (0, 1), "div": (0,), "neg": (0,), "sum": (0,)}
_LINEAR |= dict.fromkeys(["clone", "_to_copy", "_unsafe_view", "new_empty_strided"], (0,))


def apply(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Applies a linear operation to this worker's terms, without adding up their sums.

    Returns NotImplemented if the operation needs a sum itself.
    """
    places = tuple(at for at, each in enumerate(args) if is_open(each))
    if not places or not args[places[0]].is_floating_point():
        return NotImplemented
    schema, first = schema_of(operation), args[places[0]]
    if schema.viewed and places == (0,) and not any(isinstance(x, torch.dtype) for x in args):
        found = operation(first.own, *args[1:], **kwargs)
        if isinstance(found, torch.Tensor):
            return Term.of(found, first.share, first.part_of)
        return [Term.of(each, first.share, first.part_of) for each in found]
    if schema.name == "copy_" and places == (0, 1) and first.own is first.part_of.values:
        first.own.copy_(args[1].own)  # as autograd stores a gradient
        first.share.waiting.pop(args[1].part_of, None)
        return first
    is_added = schema.name in ("add", "sub") and places == (0, 1)
    is_scaled = len(places) == 1 and places[0] in _LINEAR.get(schema.name, ())
    is_rounded = (
        kwargs.get("rounding_mode") or not (kwargs.get("dtype") or first.dtype).is_floating_point
    )
    # A sum must overflow in float16 where one process's would: loss scaling then skips a step.
    is_widened = first.dtype == torch.float16 and kwargs.get("dtype") not in (None, torch.float16)
    if not (is_added or is_scaled) or is_rounded or is_widened or schema.changed:
        return NotImplemented
    given = [each.own if at in places else whole(each) for at, each in enumerate(args)]
    if not all(
        is_open(args[at]) for at in places
    ):  # the sum of another argument has taken it along
        return NotImplemented
    for at in places:  # most likely only the result will be needed
        first.share.waiting.pop(args[at].part_of, None)
    found = operation(*given, **kwargs)
    return Term.of(found.clone() if schema.name == "_unsafe_view" else found, first.share)


def is_open(value: object) -> bool:
    return type(value) is Term and not value.part_of.is_complete
