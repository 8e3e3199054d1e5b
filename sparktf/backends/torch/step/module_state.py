"""What a step on PyTorch may change besides Keras's variables, for checkpoints."""

import io
from collections.abc import Collection
from typing import Any

import keras
import numpy as np
import torch

from sparktf.backends.torch import internals, keras_internals
from sparktf.backends.torch.split.tensors import Split, Term
from sparktf.copying.memento import objects_within
from sparktf.model.keras_versions import Variable
from sparktf.model.libraries import overrides
from sparktf.model.users_code import is_users

_STATEFUL = (torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)


class ModuleState:
    """Packs and restores the state that Keras does not list. See `backends.base.PackedState`.

    It covers buffers, the tensors of the user's own modules, parameters that Keras does not list,
    and PyTorch's optimizers and generators.
    """

    def __init__(
        self,
        model: keras.Model,
        listed: Collection[keras.Variable],
        callbacks: Collection[Any] = (),
    ) -> None:
        self._roots, found = [model, *callbacks], list(objects_within(model))
        self._modules = [each for each in found if isinstance(each, torch.nn.Module)]
        self._generators = [each for each in found if isinstance(each, torch.Generator)]
        tensors = [each.value for each in found if isinstance(each, Variable)]
        tensors += [each for each in found if isinstance(each, torch.nn.Parameter)]
        known = {id(each.value) for each in listed}
        self._unlisted = list({id(x): x for x in tensors if id(x) not in known}.values())
        self._accumulating = _accumulating(model)
        self._buffers = list(filter(None, map(internals.buffers_of, self._modules)))

    def gather_buffers(self) -> None:
        """Makes whole each buffer that a module has replaced by a result of the step.

        Call it before the step's share ends.
        """
        for buffers in self._buffers:
            for name, value in buffers.items():
                if isinstance(value, Split):
                    buffers[name] = value.whole()

    def pack(self) -> np.ndarray:
        content = {
            "attributes": [_plain(self._attributes(each)) for each in self._modules],
            "buffers": [_plain(internals.buffers_of(each)) for each in self._modules],
            "unlisted": [each.detach() for each in self._unlisted],
            "gradients": _plain({at: each.grad for at, each in enumerate(self._accumulating)}),
            "stateful": [each.state_dict() for each in self._stateful()],
            "generators": [each.get_state() for each in self._all_generators()],
        }
        torch.save(content, buffer := io.BytesIO())
        return np.frombuffer(buffer.getbuffer(), np.uint8)

    def unpack(self, packed: np.ndarray) -> None:
        content = torch.load(
            io.BytesIO(packed.tobytes()), keras_internals.keras_device(), weights_only=True
        )
        with torch.no_grad():
            for at, module in enumerate(self._modules):
                _restore(vars(module), content["attributes"][at])
                _restore(internals.buffers_of(module), content["buffers"][at])
            for tensor, value in zip(self._unlisted, content["unlisted"], strict=True):
                tensor.copy_(value)
        for at, gradient in content["gradients"].items():
            self._accumulating[at].grad = gradient
        for each, state in zip(self._stateful(), content["stateful"], strict=True):
            each.load_state_dict(state)
        for generator, state in zip(self._all_generators(), content["generators"], strict=False):
            generator.set_state(state.cpu())

    def _stateful(self) -> list[Any]:
        """Looks for them anew, since a callback may make one when training begins."""
        return [each for each in objects_within(self._roots) if isinstance(each, _STATEFUL)]

    def _all_generators(self) -> list[torch.Generator]:
        on_gpus = torch.cuda.default_generators[:1] if torch.cuda.is_initialized() else ()
        return [*self._generators, torch.default_generator, *on_gpus]

    def _attributes(self, module: torch.nn.Module) -> dict[str, Any]:
        own = vars(module).items() if is_users(type(module)) else ()
        return {name: value for name, value in own if torch.is_tensor(value)}


def pending_gradients(model: keras.Model) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Pairs parameters with the gradients that the next step may add to. A pickle omits those."""
    return [(each, each.grad) for each in _accumulating(model) if each.grad is not None]


def _accumulating(model: keras.Model) -> list[torch.Tensor]:
    """Returns the parameters whose gradients a step of the user's own may let add up."""
    has_own_step = overrides(model, "train_step")
    return [each.value for each in model.trainable_weights] if has_own_step else []


def _plain(values: dict[Any, Any]) -> dict[Any, Any]:
    """Leaves out a worker's rows that were kept from a step. The next step cannot use those."""
    found = {}
    for name, value in values.items():
        if isinstance(value, Term) and value.part_of.is_complete:
            found[name] = value.own
        elif not isinstance(value, Split):
            found[name] = value.detach() if torch.is_tensor(value) else value
    return found


def _restore(present: dict[str, Any], saved: dict[str, Any]) -> None:
    for name, value in saved.items():
        own: Any = present.get(name)
        is_alike = type(own) is type(value) is torch.Tensor and own.shape == value.shape
        if not is_alike:
            present[name] = value
        elif not own.equal(value.to(own)):  # others may hold it too, and a constant may be a view
            own.copy_(value)
