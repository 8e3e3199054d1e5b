"""PyTorch's own samples of its operations, with each axis of each argument split in turn."""

import warnings
from itertools import islice

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from sparktf.backends.torch.split.share import Share
from sparktf.backends.torch.split.tensors import Axis, Rows, own_rows, whole
from tests.support.fake_workers import on_fake_workers

pytestmark = [pytest.mark.full, pytest.mark.timeout(900)]
SAMPLES = 12
# Threads share one generator, and these give arbitrary values or look at memory as it lies.
LEFT_OUT = ("rand", "empty", "dropout", "normal", "bernoulli", "multinomial", "rrelu", "lowrank")
LEFT_OUT += ("uniform", "cauchy", "exponential", "geometric", "fractional", "as_strided", "resize")
LEFT_OUT += ("jiterator", "sparse", "scaled_dot", "multi_head")


def results(info, flat, structure):
    first, args, kwargs = tree_unflatten(flat, structure)
    found = [x for x in tree_flatten(info.op(first, *args, **kwargs))[0] if torch.is_tensor(x)]
    inputs = [x for x in flat if torch.is_tensor(x) and x.requires_grad]
    losses = [x.sin().sum() for x in found if x.requires_grad and x.is_floating_point()]
    gradients = torch.autograd.grad(losses, inputs, allow_unused=True) if losses else []
    return whole([*(x.detach() for x in found), *gradients])


def copied(flat):
    return [
        x.detach().clone().requires_grad_(x.requires_grad) if torch.is_tensor(x) else x
        for x in flat
    ]


def check(info, flat, structure, place, at):
    expected = results(info, copied(flat), structure)

    def work(collectives):
        given, share = copied(flat), Share(collectives.transport, flat[place].shape[at])
        own = own_rows(given[place].detach(), Axis(at), share).clone()
        given[place] = Rows.of(own, Axis(at), share).requires_grad_(flat[place].requires_grad)
        return results(info, given, structure)

    for found in on_fake_workers(2, work):
        if isinstance(found, Exception):
            raise found
        torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-6, rtol=1e-6)


def test_every_operation_gives_the_result_of_one_process():
    from torch.testing._internal.common_methods_invocations import op_db

    warnings.simplefilter("ignore")
    failures, checked = {}, 0
    for info in op_db:
        if any(part in info.name for part in LEFT_OUT) or torch.float64 not in info.dtypes:
            continue
        samples = info.sample_inputs("cpu", torch.float64, info.supports_autograd)
        for sample in islice(samples, SAMPLES):
            flat, structure = tree_flatten((sample.input, sample.args, sample.kwargs))
            for place, tensor in enumerate(flat):
                is_dense = torch.is_tensor(tensor) and tensor.layout == torch.strided
                for at in range(tensor.ndim) if is_dense and tensor.numel() else ():
                    if tensor.shape[at] >= 4 and info.name not in failures:
                        checked += 1
                        try:
                            check(info, flat, structure, place, at)
                        except Exception as error:
                            failures[info.name] = f"{place} {at} {tensor.shape} {error!r:.200}"
    assert not failures, "\n".join(f"{name}: {text}" for name, text in failures.items())
    assert checked > 5000
