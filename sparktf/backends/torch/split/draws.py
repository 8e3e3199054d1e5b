"""Rules for random operations. Each worker draws for the whole batch, and keeps its rows.

So all workers' generators stay in the state that one process would have.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sparktf.backends.torch.split.calls import Call


@contextmanager
def own_numbers(call: Call, is_needed: bool = True) -> Iterator[None]:
    """Makes each worker draw different numbers within, for exact=False.

    Afterwards the workers' generators are in step again.
    """
    if not is_needed:
        yield
        return
    seed = int(torch.randint(1 << 31, ())) + call.share.transport.rank
    device = call.lead.device
    is_cpu = device.type == "cpu"
    generator = torch.default_generator if is_cpu else torch.cuda.default_generators[device.index]
    state = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(state)


def _fill(call: Call) -> Any:
    """Runs a random operation that fills a tensor, or a new one like it, and reads no value."""
    lead = call.lead
    if call.tensors() != ["self"] or lead.is_gathered:
        return NotImplemented
    if not call.share.exact and call["generator"] is None:
        with own_numbers(call):
            return call.run({"self": call.at}, call.at)
    drawn = call.own(call.on(call.given | {"self": lead.like_the_batch()}), call.at)
    if not call.schema.changed:
        return call.placed(drawn.clone(), call.at)
    lead.own.copy_(drawn)
    return lead


def _fused_dropout(call: Call) -> Any:
    if not call.share.exact:
        with own_numbers(call):
            return call.run({"input": call.at}, call.at)
    scales, mask = call.on(call.given | {"input": call.lead.like_the_batch().fill_(1)})
    result = call.own(call.lead, call.at) * call.own(scales, call.at)
    return call.placed(result, call.at), call.placed(call.own(mask, call.at).clone(), call.at)


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["bernoulli_", "uniform_", "normal_", "exponential_", "random_"], _fill),
    **dict.fromkeys(["rand_like", "randn_like", "randint_like"], _fill),
    "native_dropout": _fused_dropout,
}
