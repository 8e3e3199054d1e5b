"""One call of an operation that has an argument with rows, and how to run it on a worker's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from sparktf.backends.torch import internals
from sparktf.backends.torch.split.tensors import Rows, Term, own_rows, whole

# In place of a result's axis: it is a term of a sum, or else it needs no other worker's part.
TERM, PLAIN = "term", "plain"
Place = int | str


@dataclass(frozen=True)
class Schema:
    name: str  # without its overload
    parameters: tuple[str, ...]
    defaults: dict[str, Any]
    changed: tuple[str, ...]  # the parameters that it writes to
    viewed: tuple[str, ...]  # those that its results are views of


@cache
def schema_of(operation: Any) -> Schema:
    found = internals.parameters_of(operation)
    shared = [each for each in found if each.alias_info]
    return Schema(
        operation.overloadpacket.__name__,
        tuple(each.name for each in found),
        {each.name: each.default_value for each in found if each.has_default_value()},
        tuple(each.name for each in shared if each.alias_info.is_write),
        tuple(each.name for each in shared if not each.alias_info.is_write),
    )


class Call:
    """An operation with its arguments, at least one of which has this worker's rows.

    The methods that run the operation return NotImplemented if the arguments do not fit.
    """

    def __init__(
        self, operation: Any, given: dict[str, Any], positional: int, name: str, lead: Rows
    ) -> None:
        """`lead` is the first tensor with rows, and `name` that of its parameter."""
        self.operation, self.schema = operation, schema_of(operation)
        self.given, self._positional = given, positional
        self.name, self.lead, self.share, self.at = name, lead, lead.share, lead.axis.at

    def __getitem__(self, name: str) -> Any:
        return self.given[name] if name in self.given else self.schema.defaults.get(name)

    def run(
        self, axes: Mapping[str, int], results: Place | Sequence[Place], **replaced: Any
    ) -> Any:
        """Runs the operation with the arguments in `axes` cut to this worker's rows.

        The others are given whole. `results` has each result's axis of rows, or TERM or PLAIN.
        """
        length = self.lead.shape[self.at]
        for name, at in axes.items():
            for tensor in _listed(self.given[name]):
                if (
                    tensor.ndim <= at
                    or tensor.shape[at] != length
                    or tensor.layout != torch.strided
                ):
                    return NotImplemented
        if self.schema.changed:
            changed = self.given.get("self")
            is_lead = self.schema.changed == ("self",) and changed is self.lead and "self" in axes
            if not is_lead or self.lead.is_gathered:
                return NotImplemented
        arguments = {
            name: self.own(value, axes[name]) if name in axes else whole(value)
            for name, value in self.given.items()
        }
        found = self.on(arguments | replaced)
        if self.schema.changed:
            return self.lead
        if isinstance(found, torch.Tensor):
            return self.placed(found, results if isinstance(results, int | str) else results[0])
        places = [results] * len(found) if isinstance(results, int | str) else results
        return type(found)(map(self.placed, found, [*places, *[PLAIN] * len(found)]))

    def on(self, arguments: dict[str, Any]) -> Any:
        names = self.schema.parameters[: self._positional]
        return self.operation(*[arguments.pop(name) for name in names], **arguments)

    def own(self, value: Any, at: int) -> Any:
        if isinstance(value, list | tuple):
            return [self.own(each, at) for each in value]
        return own_rows(value, self.lead.axis.moved(at), self.share)

    def own_shape(self, shape: Sequence[int], at: int) -> list[int]:
        return [*shape[:at], self.own_length, *shape[at + 1 :]]

    @property
    def own_length(self) -> int:
        return self.lead.axis.outer * self.share.count * self.lead.axis.inner

    def placed(self, result: Any, place: Place) -> Any:
        if result is None or place == PLAIN:
            return result
        if isinstance(place, str):
            return Term.of(result, self.share)
        return Rows.of(result, self.lead.axis.moved(place), self.share)

    def tensors(self, *names: str) -> list[str]:
        """Returns which of these parameters, by default of all, got a tensor or a list of them."""
        return [
            name
            for name in names or self.given
            if (values := _listed(self.given.get(name))) and isinstance(values[0], torch.Tensor)
        ]

    def axes_in(self, name: str, rank: int | None = None) -> list[int]:
        """Returns the axes that an argument names. None and an empty list stand for all."""
        rank = rank or self.lead.ndim
        named = [] if self[name] is None else _listed(self[name])
        return [each % rank for each in named] or list(range(rank))


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else (value,)
