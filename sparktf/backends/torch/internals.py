"""The private names of PyTorch that sparktf relies on. Its tensor subclasses are made with them."""

from collections.abc import Sequence
from typing import Any

import torch

DATA_ATTRIBUTE: Any = torch._C.TensorBase.data
NO_TORCH_FUNCTION: Any = torch._C._disabled_torch_function_impl
without_subclasses = torch._C._DisableTorchDispatch


def wrapper(
    kind: type, shape: Sequence[int], strides: Sequence[int], offset: int, like: torch.Tensor
) -> Any:
    """A tensor without memory, whose operations go to its class."""
    return torch.Tensor._make_wrapper_subclass(
        kind, shape, strides, offset, dtype=like.dtype, device=like.device
    )


def parameters_of(operation: Any) -> list[Any]:
    return list(operation._schema.arguments)


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    """Its own, in the dict that holds them."""
    return module._buffers


def hooks_of(tensor: torch.Tensor) -> list[list[Any]]:
    """Gives those that run on its gradient, and those that run once that has been accumulated."""
    held = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [list((each or {}).values()) for each in held]
