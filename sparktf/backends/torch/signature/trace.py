"""Records the functions of PyTorch that a model calls."""

import hashlib
from dataclasses import dataclass
from typing import Any

import keras
import torch
from torch.overrides import TorchFunctionMode

_SQUASHING = {"sigmoid", "softmax"}
_KEEPING_VALUES = {"to", "type", "float", "view", "reshape", "squeeze", "unsqueeze", "flatten"}
_KEEPING_VALUES |= {"clone", "contiguous", "detach", "__getitem__"}
_BLENDING = {"add", "sub", "mul", "div", "true_divide", "mean", "sum", "stack", "cat"}


@dataclass(frozen=True)
class _Call:
    name: str
    origins: list[int]  # the calls that have made its arguments


class Trace(TorchFunctionMode):
    """Records the calls of PyTorch's functions on the inputs, and on what is computed from them."""

    def __init__(self, inputs: Any) -> None:
        super().__init__()
        self._calls = [_Call("input", [])]
        self._rows = len(keras.tree.flatten(inputs)[0])
        # The tensors are kept, so that no other gets the id of one.
        self._made = {id(each): (0, each) for each in keras.tree.flatten(inputs)}
        self._digest = hashlib.sha256()
        self.widest = 1  # the most values that one row takes up

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch.Tensor.__deepcopy__:  # the keys of its memo cannot be sorted
            args = args[:1]
        given = keras.tree.flatten([args, kwargs])
        origins = [self._made[id(each)][0] for each in given if id(each) in self._made]
        made = [each for each in keras.tree.flatten(result) if torch.is_tensor(each)]
        if origins and made:
            name = getattr(function, "__name__", "")
            numbers = [each for each in given if isinstance(each, int | float)]
            self._digest.update(repr([name, origins, numbers]).encode())
            self._made |= {id(each): (len(self._calls), each) for each in made}
            self._calls.append(_Call(name, origins))
            self.widest = max(self.widest, *(each.numel() // self._rows for each in made))
        return result

    @property
    def digest(self) -> str:
        """A digest of the recorded calls. It covers the wiring and constants, but no weight."""
        return self._digest.hexdigest()

    def is_squashed(self, tensor: torch.Tensor, or_blended: bool) -> bool:
        passed = _KEEPING_VALUES | _BLENDING if or_blended else _KEEPING_VALUES
        behind = self._behind(tensor, passed)
        ends = {self._calls[each].name for each in behind} - passed
        return bool(ends) and ends <= _SQUASHING

    def follows(self, tensor: torch.Tensor, others: list[torch.Tensor]) -> bool:
        """Tells whether `tensor` is computed from one of `others`, or is one of them."""
        origins = {self._made[id(each)][0] for each in others if id(each) in self._made}
        return bool(self._behind(tensor) & origins)

    def _behind(self, tensor: torch.Tensor, passed: set[str] | None = None) -> set[int]:
        """Gives the calls that lead to `tensor`, going back only through the `passed` names."""
        found, pending = set(), [self._made[id(tensor)][0]] if id(tensor) in self._made else []
        while pending:
            at = pending.pop()
            if at not in found and (passed is None or self._calls[at].name in passed):
                pending += self._calls[at].origins
            found.add(at)
        return found
