"""Follows `tensor.data = value`, which PyTorch does without an operation."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sparktf.backends.torch.internals import DATA_ATTRIBUTE
from sparktf.backends.torch.split.share import Sum
from sparktf.backends.torch.split.tensors import Rows, Split, Term, whole
from sparktf.errors import SparkTFError


@contextmanager
def following_data() -> Iterator[None]:
    """Intercepts `tensor.data = value` meanwhile, so that it works with a worker's part.

    It does so on all tensors, since a plain one may be given such a part.
    """
    torch.Tensor.data = property(DATA_ATTRIBUTE.__get__, _set_data)
    try:
        yield
    finally:
        del torch.Tensor.data


def _set_data(tensor: Any, value: Any) -> None:
    if not isinstance(tensor, Split):
        DATA_ATTRIBUTE.__set__(tensor, whole(value))
        return
    with torch.no_grad():
        new = torch.empty_like(tensor) if type(tensor) is Rows else whole(value).detach()
        layouts = {(x.shape, x.dtype, x.stride(), x.storage_offset()) for x in (tensor, new)}
        if len(layouts) > 1 or (value.shape, value.dtype) != (tensor.shape, tensor.dtype):
            raise SparkTFError(
                "With several workers, `.data =` must keep a tensor's shape, type and strides. "
                "Use the new tensor in place of the old one."
            )
        if isinstance(tensor, Rows):
            new.copy_(value)
            tensor.own, tensor.axis, tensor.memory = new.own, new.axis, new.memory
        elif isinstance(tensor, Term):
            tensor.own, tensor.part_of = new, Sum(new, is_complete=True)
