"""Decides for each operation whether it runs on a worker's part or on the whole batch."""

from typing import Any

import torch

from sparktf.backends.torch import internals
from sparktf.backends.torch.split import terms
from sparktf.backends.torch.split.calls import Call, schema_of
from sparktf.backends.torch.split.rules import rule_for
from sparktf.backends.torch.split.share import Share
from sparktf.backends.torch.split.tensors import Axis, Rows, Split, whole
from sparktf.errors import SparkTFError

_RESHAPING_IN_PLACE = ("squeeze_", "unsqueeze_", "t_", "transpose_")
_GATHERING_BY_CHOICE = ("embedding_dense_backward",)  # since that sends less


def as_batch(own: torch.Tensor, share: Share) -> torch.Tensor:
    """Makes a tensor that acts as the whole batch, from this worker's rows of it."""
    return Rows.of(own, Axis(0), share)


def _dispatch(operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    schema = schema_of(operation)
    if torch.Tag.inplace_view in operation.tags:
        return _reshaped_in_place(operation, args)
    given = dict(zip(schema.parameters, args, strict=False)) | kwargs
    name, lead = _first_with_rows(given)
    if lead is None:
        found = terms.apply(operation, args, kwargs)
        if found is NotImplemented:
            found = operation(*whole(args), **{key: whole(x) for key, x in kwargs.items()})
        return found
    call, rule = Call(operation, given, len(args), name, lead), rule_for(operation)
    found = rule(call) if rule else NotImplemented
    return _on_whole_batch(call) if found is NotImplemented else found


Split.dispatch = _dispatch


def _first_with_rows(given: dict[str, Any]) -> tuple[str, Rows | None]:
    for name, value in given.items():
        if type(value) is Rows:
            return name, value
        if isinstance(value, list | tuple):
            for each in value:
                if type(each) is Rows:
                    return name, each
    return "", None


def _on_whole_batch(call: Call) -> Any:
    schema = call.schema
    if not call.lead.is_gathered and schema.name not in _GATHERING_BY_CHOICE:
        call.share.gathering_operations.add(schema.name)
    for name in (*schema.changed, *schema.viewed):
        for each in call[name] if isinstance(call[name], list | tuple) else [call[name]]:
            if type(each) is Rows:
                each.gather_memory()
    found = call.on({name: whole(value) for name, value in call.given.items()})
    if schema.changed or schema.viewed:
        return found
    if isinstance(found, list | tuple):
        return type(found)(_divided_again(call, each) for each in found)
    return _divided_again(call, found)


def _divided_again(call: Call, result: Any) -> Any:
    """Cuts a result for the whole batch to this worker's rows, if it has the batch's axis.

    Otherwise all later operations would run on the whole batch too. The axis is told only by its
    place and length, which is safe, since a division along any axis is correct.
    """
    is_dense = isinstance(result, torch.Tensor) and result.layout == torch.strided
    shape = result.shape if is_dense and not result.is_nested else ()
    if shape[call.at : call.at + 1] == (call.lead.shape[call.at],):
        return call.placed(call.own(result, call.at).clone(), call.at)
    return result


def _reshaped_in_place(operation: Any, args: Any) -> Any:
    tensor, name = args[0], schema_of(operation).name
    if name == "detach_":
        return tensor
    if name not in _RESHAPING_IN_PLACE:
        raise SparkTFError(
            f"With several workers, a step cannot use {name}() with a tensor that is computed from "
            "the batch. Use an operation that returns a new tensor."
        )
    plain = getattr(torch.ops.aten, name.removesuffix("_"))
    if type(tensor) is Rows:
        # A view of its own rows also tells where they are once its memory has been gathered.
        gathered, tensor.memory.whole = tensor.memory.whole, None
        view = plain(tensor, *args[1:])
        tensor.own, tensor.axis = view.own, view.axis
        tensor.memory.whole = gathered
    else:
        tensor.own = plain(tensor.own, *args[1:])
    with internals.without_subclasses():
        operation(*args)
    return tensor
