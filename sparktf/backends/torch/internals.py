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
    """Makes a tensor of the class `kind` that has no memory. Its operations go to that class."""
    return torch.Tensor._make_wrapper_subclass(
        kind, shape, strides, offset, dtype=like.dtype, device=like.device
    )


def parameters_of(operation: Any) -> list[Any]:
    return list(operation._schema.arguments)


def buffers_of(module: torch.nn.Module) -> dict[str, Any]:
    """Returns the dict in which a module holds its own buffers, not those of its submodules."""
    return module._buffers


def hooks_of(tensor: torch.Tensor) -> list[list[Any]]:
    """Gives the hooks that run on a tensor's gradient, and those that run after accumulation."""
    held = tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return [list((each or {}).values()) for each in held]
