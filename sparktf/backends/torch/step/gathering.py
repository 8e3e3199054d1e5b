"""`sparktf.all_gather` on PyTorch, where a step's tensors act as the whole batch anyway."""

from typing import Any

import torch

from sparktf.backends.torch.split.tensors import Split


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: Split) -> torch.Tensor:
        return tensor.whole().clone()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return gradient


def all_gather(tensor: Any) -> Any:
    """Gives an ordinary tensor with the rows of all workers, which may be kept after the step."""
    return _Gather.apply(tensor) if isinstance(tensor, Split) else tensor
