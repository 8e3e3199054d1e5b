"""What PyTorch's users write that takes another way than through its operations."""

import copy

import torch
from torch import nn

from tests.pytorch.cases import IDS, holding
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
    "nested tensors": Case(holding(Encoder), IDS | HELD, {"validation_col": "held"}),
}
