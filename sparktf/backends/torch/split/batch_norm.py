"""Rules for batch normalization, which take one small sum each way."""

from collections.abc import Callable
from typing import Any

import torch

from sparktf.backends.torch.split.calls import PLAIN, TERM, Call
from sparktf.backends.torch.split.tensors import whole

_aten = torch.ops.aten


def _of_all_rows(
    call: Call, mean: torch.Tensor, variance: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the batch's mean and variance, from those of this worker's rows."""
    moments = torch.stack([mean.double(), variance.double() + mean.double() ** 2])
    moments *= call.share.count / call.share.total
    call.share.add_up([moments])
    return moments[0].to(mean.dtype), (moments[1] - moments[0] ** 2).clamp(min=0).to(mean.dtype)


def variance_over_rows(call: Call) -> Any:
    """Computes a variance over all workers' rows, as Keras's own BatchNormalization asks for it."""
    axes = call.axes_in("dim")
    if call["correction"] != 0 or call.lead.dtype != torch.float32 or call.schema.changed:
        return NotImplemented
    own = call.own(call.lead, call.at)
    variance, mean = torch.var_mean(own, axes, correction=0, keepdim=bool(call["keepdim"]))
    return _of_all_rows(call, mean, variance)[1]


def _forward(call: Call) -> Any:
    if call.name != "input" or call.at:
        return NotImplemented
    if not call["training"]:
        return call.run({"input": 0}, [0, PLAIN, PLAIN])
    own, epsilon = call.own(call.lead, 0), call["eps"] or call["epsilon"]
    momentum = call["momentum"] or call["exponential_average_factor"] or 0
    wide = own.to(torch.promote_types(own.dtype, torch.float32))
    mean, variance = _of_all_rows(call, *_aten.batch_norm_update_stats(wide, None, None, 0.0))
    if call["running_mean"] is not None:
        count = call.lead.numel() / len(mean)
        for name, value in ("running_mean", mean), ("running_var", variance * count / (count - 1)):
            running = whole(call[name])
            running.lerp_(value.to(running.dtype), momentum)
    scale, shift = (each if each is None else each.to(wide.dtype) for each in _affine(call))
    result = _aten.native_batch_norm(own, scale, shift, mean, variance, False, 0.0, epsilon)[0]
    found = call.placed(result, 0), mean, torch.rsqrt(variance + epsilon)
    is_cudnn = call.schema.name.startswith("cudnn")
    return (*found, own.new_empty(0, dtype=torch.uint8)) if is_cudnn else found


def _affine(call: Call) -> list[Any]:
    return [whole(call["weight"]), whole(call["bias"])]


def _backward(call: Call) -> Any:
    """Computes the gradients of a batch normalization over all workers' rows.

    The input's is that for fixed statistics, less what reaches the rows through the statistics.
    """
    name = "grad_out" if "grad_out" in call.given else "grad_output"
    if call.name not in (name, "input") or call.at:
        return NotImplemented
    if call["train"] is False:
        return call.run({name: 0, "input": 0}, [0, TERM, TERM])
    own, gradient = call.own(call["input"], 0), call.own(call[name], 0)
    mean = whole(call["save_mean"])
    inverse = whole(call["save_invstd"] if "save_invstd" in call.given else call["save_var"])
    scale = torch.ones_like(mean) if call["weight"] is None else whole(call["weight"]).to(mean)
    found, of_scale, of_shift = _aten.native_batch_norm_backward(
        gradient, own, scale, mean, inverse**-2, mean, inverse, False, 0.0, [True] * 3
    )
    call.share.add_up([of_scale, of_shift])
    factor = scale * inverse * (len(mean) / call["input"].numel())
    by_channel = (-1, *[1] * (own.ndim - 2))
    found.addcmul_(own - mean.view(by_channel), (-factor * inverse * of_scale).view(by_channel))
    found.sub_((factor * of_shift).view(by_channel))
    results = call.placed(found, 0), of_scale, of_shift
    wanted = call["output_mask"] or [True] * 3
    return tuple(
        each if is_wanted else None for each, is_wanted in zip(results, wanted, strict=True)
    )


RULES: dict[str, Callable[[Call], Any]] = {
    **dict.fromkeys(["native_batch_norm", "cudnn_batch_norm"], _forward),
    **dict.fromkeys(["native_batch_norm_backward", "cudnn_batch_norm_backward"], _backward),
}
