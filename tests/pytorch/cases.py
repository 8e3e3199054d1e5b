"""The cases that TensorFlow runs, and models with plain torch modules."""

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

from tests.exactness import common_cases, everyday_cases, state_cases
from tests.pytorch.support import ONLY_ON_TENSORFLOW
from tests.support.models import dense
from tests.support.references import SHORT, Case

_ALL = common_cases.CASES | everyday_cases.CASES | state_cases.CASES
SHARED = {name: case for name, case in _ALL.items() if name not in ONLY_ON_TENSORFLOW}
assert ONLY_ON_TENSORFLOW.keys() <= _ALL.keys()

IMAGES = everyday_cases.IMAGES
IDS = common_cases.IDS


class Holder(keras.Model):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def call(self, x, training=None):
        return self.module(x)


def holding(make, kind=Holder, rate=0.02):
    def model():
        made = kind(make())
        made.compile(keras.optimizers.SGD(rate), "mse")
        return made

    return model


class ChannelsFirst(nn.Module):
    def forward(self, x):
        return x.permute(0, 3, 1, 2)


def convolutional():
    stack = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout2d(0.2)]
    head = [nn.MaxPool2d(2), nn.Dropout(0.3), nn.Flatten(), nn.Linear(16, 1)]
    return nn.Sequential(ChannelsFirst(), *stack, *head)


def encoder():
    block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.2, batch_first=True)
    return nn.Sequential(nn.Embedding(9, 4), block, nn.Flatten(), nn.Linear(16, 1))


class Remembers(nn.Module):
    """Has state in a buffer that it replaces, in an attribute, and under a parametrization."""

    def __init__(self):
        super().__init__()
        self.linear = nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3))
        self.register_buffer("centre", torch.zeros(4))
        self.calls = 0

    def forward(self, x):
        if self.training:
            self.centre, self.calls = x.mean(0), self.calls + 1
        noise = torch.randn_like(x) / (1 + self.calls) if self.training else 0
        return self.linear(x - self.centre + noise).sum(1, keepdim=True)


class OwnOptimizer(Holder):
    """Trains as PyTorch's own tutorials do."""

    def __init__(self, module):
        super().__init__(module)
        self.adam = torch.optim.Adam(module.parameters(), 0.01, eps=1e-3)
        self.schedule = torch.optim.lr_scheduler.ExponentialLR(self.adam, 0.9)

    def train_step(self, data):
        x, y = data
        self.adam.zero_grad()
        loss = (self(x, training=True).flatten() - y.flatten()).square().sum() / len(x) ** 0.5
        loss.backward()
        nn.utils.clip_grad_norm_(self.module.parameters(), 0.5)
        self.adam.step()
        self.schedule.step()
        self.metrics[0].update_state(loss.item())
        return {"loss": self.metrics[0].result()}


class Shrinking(torch.optim.SGD):
    """Has a setting and a counter outside its parameter groups and its state."""

    limit = 100

    def __init__(self, parameters, limit):
        super().__init__(parameters, 0.05)
        self.limit, self.count = limit, 0

    def step(self, closure):
        loss, self.count = super().step(closure), self.count + 1
        for each in self.param_groups[0]["params"]:
            each.data.clamp_(-self.limit / self.count, self.limit)
        return loss


def decay(optimizer, *_):
    optimizer.param_groups[0]["params"][0].data *= 0.95


def hooked_optimizer(parameters):
    optimizer = Shrinking(parameters, 0.3)
    optimizer.register_step_post_hook(decay)
    return optimizer


def with_closure(make_optimizer):
    class WithClosure(Holder):
        def __init__(self, module):
            super().__init__(module)
            self.own_optimizer = make_optimizer(list(module.parameters()))

        def train_step(self, data):
            def closure():
                self.own_optimizer.zero_grad()
                loss = (self(data[0]).flatten() - data[1].flatten()).square().mean()
                loss.backward()
                return loss

            self.metrics[0].update_state(self.own_optimizer.step(closure).item())
            return {"loss": self.metrics[0].result()}

    return holding(lambda: nn.Linear(4, 1), WithClosure)


class SchedulesAndClamps(keras.callbacks.Callback):
    def on_train_begin(self, logs):
        self.parameters = list(self.model.parameters())
        self.schedule = torch.optim.lr_scheduler.StepLR(self.model.own_optimizer, 4, 0.5)

    def on_train_batch_end(self, batch, logs):
        self.schedule.step()
        self.parameters[0].data.clamp_(-0.3, 0.3)


def distilbert():
    import transformers

    sizes = {"n_layers": 1, "n_heads": 2, "dim": 8, "hidden_dim": 16, "max_position_embeddings": 24}
    config = transformers.DistilBertConfig(vocab_size=40, **sizes)
    return transformers.DistilBertForSequenceClassification(config)


class TextClassifier(Holder):
    def call(self, tokens, training=None):
        return self.module(**tokens).logits


def text_classifier():
    model = TextClassifier(distilbert())
    model.compile(keras.optimizers.SGD(0.1), keras.losses.SparseCategoricalCrossentropy(True))
    return model


def tokenize(columns):
    """Pads to the longest text of its batch, with an id that is not 0."""
    words = [[2 + len(word) for word in text.split()] for text in columns["text"]]
    lengths = np.array(list(map(len, words)))
    ids = keras.utils.pad_sequences(words, padding="post", value=1, dtype="int64")
    return {"input_ids": ids, "attention_mask": np.arange(ids.shape[1]) < lengths[:, None]}


_random = np.random.default_rng(0)
_words = [["a" * n for n in _random.integers(1, 30, size)] for size in _random.integers(1, 20, 26)]
REVIEWS = {"text": np.array(list(map(" ".join, _words)), object), "label": np.arange(26) % 2}

MODULES = {
    "convolutions, batch norm and dropout": Case(holding(convolutional), IMAGES),
    "attention dropout": Case(holding(encoder), IDS),
    "state of its own": Case(holding(Remembers), SHORT),
    "optimizer of torch": Case(holding(lambda: nn.Linear(4, 1), OwnOptimizer), SHORT),
    "optimizer with hooks and attributes": Case(with_closure(hooked_optimizer), SHORT),
    "a scheduler in a callback": Case(
        with_closure(lambda each: torch.optim.SGD(each, 0.05, momentum=0.9)),
        SHORT,
        callbacks=lambda _: [SchedulesAndClamps()],
    ),
    **state_cases.RESUMED,
    "in a Sequential": Case(
        lambda: dense(layers.TorchModuleWrapper(nn.Sequential(nn.Linear(4, 5), nn.Dropout(0.3)))),
        everyday_cases.VALIDATED,
        {"validation_col": "held"},
    ),
}
