"""What PyTorch's users write that takes another way than through its operations."""

import copy
import random

import keras
import torch
from torch import nn

from tests.pytorch.cases import IDS, Holder, holding, with_closure
from tests.support.models import table
from tests.support.references import SHORT, Case


class Small(nn.Module):
    def __init__(self, middle):
        super().__init__()
        self.first, self.last, self.middle = nn.Linear(4, 4), nn.Linear(4, 1), middle
        self.register_buffer("centre", torch.zeros(4))

    def forward(self, x):
        return self.last(self.middle(self, x))


def binarized(module, x):
    hidden = module.first(x)
    hidden.data = hidden.data.sign()
    return hidden


def centred(module, x):
    if module.training:
        module.centre.data = x.mean(0)
    return module.first(x - module.centre)


def through_numpy(module, x):
    x = x.clone()
    array = x.numpy()
    array[array < 0] = 0
    return module.first(x)


def noisy(module, x):
    return module.first(x) + torch.randn_like(x)


def halve(parameter):
    parameter.grad /= 2


def hooked():
    module = Small(lambda module, x: module.first(copy.deepcopy(x)))
    module.first.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
    module.last.bias.register_post_accumulate_grad_hook(halve)
    return module


def doubled(module, inputs, output):
    return 2 * output


def with_forward_hook():
    linear = nn.Linear(4, 1)
    linear.register_forward_hook(doubled)
    return linear


class Watches(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        for _ in range(1000):  # so that one would get the number of the model's own hook
            self.model.module.module.register_forward_hook(lambda *_: None).remove()


def skips_at_random(module, x):
    return x if module.training and random.random() < 0.5 else module.first(x)


def through_a_graph(module, x):
    return torch.sparse.mm(torch.eye(len(x)).roll(1, 0).to_sparse(), module.first(x))


class ZeroesLast(Holder):
    def __init__(self, module):
        super().__init__(module)
        module(torch.ones(1, 4)).sum().backward()

    def train_step(self, data):
        loss = (self(data[0]).flatten() - data[1].flatten()).square().mean()
        loss.backward()
        weights = self.trainable_weights
        with torch.no_grad():
            self.optimizer.apply([each.value.grad for each in weights], weights)
        self.zero_grad()
        self.metrics[0].update_state(loss.item())
        return {"loss": self.metrics[0].result()}


class Encoder(nn.Module):
    """Its validation takes PyTorch's fast path, with nested tensors."""

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
        self.table, self.stack = nn.Embedding(9, 4), nn.TransformerEncoder(layer, 1)

    def forward(self, ids):
        is_padding = torch.arange(4) > ids[:, :1] % 4
        return self.stack(self.table(ids), src_key_padding_mask=is_padding)[:, 0, :1]


HELD = {"held": IDS["features"][:, 1] > 5}
HABITS = {
    "data of an activation": Case(holding(lambda: Small(binarized)), SHORT),
    "data of a buffer": Case(holding(lambda: Small(centred)), SHORT),
    "a change through NumPy": Case(holding(lambda: Small(through_numpy)), SHORT),
    "noise outside training": Case(holding(lambda: Small(noisy)), SHORT),
    "noise in a table of one batch": Case(
        holding(lambda: Small(noisy)), SHORT, {"batch_size": 128}
    ),
    "hooks and a deep copy": Case(holding(hooked), SHORT),
    "a hook that a callback adds to": Case(
        holding(with_forward_hook), SHORT, callbacks=lambda _: [Watches()]
    ),
    "Python's random": Case(holding(lambda: Small(skips_at_random)), SHORT),
    "a sparse matrix over the rows": Case(holding(lambda: Small(through_a_graph)), SHORT),
    "a gradient from before the fit": Case(holding(lambda: nn.Linear(4, 1), ZeroesLast), SHORT),
    "L-BFGS": Case(with_closure(lambda each: torch.optim.LBFGS(each, 0.1, 2)), table(24)),
    "nested tensors": Case(holding(Encoder), IDS | HELD, {"validation_col": "held"}),
}
