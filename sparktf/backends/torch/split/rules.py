"""The operations that can run on a worker's rows alone, by what they do with an axis."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch

from sparktf.backends.torch.split import batch_norm, draws, views
from sparktf.backends.torch.split.calls import PLAIN, TERM, Call, Place, schema_of
from sparktf.backends.torch.split.tensors import whole

Rule = Callable[[Call], Any]
_NO_REDUCTION, _MEAN, _SUM = range(3)  # as PyTorch's losses number them


@cache
def rule_for(operation: Any) -> Rule | None:
    name = schema_of(operation).name
    if operation.namespace != "aten":
        return None
    if rule := _RULES.get(name) or _RULES.get(name.removesuffix("_")):
        return rule
    is_random = torch.Tag.nondeterministic_seeded in operation.tags
    is_elementwise = torch.Tag.pointwise in operation.tags and name != "equal"  # that gives a bool
    return _elementwise if is_elementwise and not is_random else None


def _elementwise(call: Call) -> Any:
    from_end, axes, rank = call.lead.ndim - call.at, {}, 0
    for name, value in call.given.items():
        if isinstance(value, torch.Tensor):
            rank = max(rank, value.ndim)
            if value.ndim >= from_end and value.shape[-from_end] != 1:
                axes[name] = value.ndim - from_end
    return call.run(axes, rank - from_end)


def _unreduced_loss(call: Call) -> Any:
    return _elementwise(call) if call["reduction"] == _NO_REDUCTION else NotImplemented


def _needs_no_values(call: Call) -> Any:
    return call.on(call.given | {"self": call.lead.own})


def _along(call: Call) -> Any:
    """Runs an operation that works along some axes, unless the rows' axis is among them.

    Its tensors all have the same rank, and its result may lack those axes.
    """
    parameters = call.schema.parameters
    worked_on = call.axes_in("dims" if "dims" in parameters else "dim")
    if call.at in worked_on:
        return NotImplemented
    is_reducing = "keepdim" in parameters and not call["keepdim"]
    removed = sum(each < call.at for each in worked_on) if is_reducing else 0
    return call.run(dict.fromkeys(call.tensors(), call.at), call.at - removed)


def _sum(call: Call) -> Any:
    axes = call.axes_in("dim")
    if call.at not in axes or call.schema.changed:
        return _along(call)
    own = call.own(call.lead, call.at).sum(axes, bool(call["keepdim"]), dtype=call["dtype"])
    return call.placed(own, TERM)


def _mean(call: Call) -> Any:
    if call.at not in call.axes_in("dim") or call.schema.changed:
        return _along(call)
    own = call.on(call.given | {"self": call.own(call.lead, call.at)})
    return call.placed(own * (call.share.count / call.share.total), TERM)


def _variance(call: Call) -> Any:
    return batch_norm.variance_over_rows(call) if call.at in call.axes_in("dim") else _along(call)


def _on_last(count: Callable[[Call], int], call: Call) -> Any:
    if call.at >= call.lead.ndim - count(call):
        return NotImplemented
    return call.run({"self": call.at}, call.at)


def _layer_norm(call: Call) -> Any:
    with_rows = call.tensors("grad_out", "input", "mean", "rstd")
    if call.name not in with_rows or call.at >= call.lead.ndim - len(call["normalized_shape"]):
        return NotImplemented
    results: list[Place] = [call.at, TERM, TERM] if "grad_out" in with_rows else [call.at] * 3
    return call.run(dict.fromkeys(with_rows, call.at), results)


def _batched(names: str, results: list[Place], call: Call) -> Any:
    """Runs an operation whose arguments in `names` have a batch along their first axis."""
    with_rows = call.tensors(*names.split())
    if call.at or call.name not in with_rows:
        return NotImplemented
    sizes: dict[str, Any] = {"N": call.own_length} if "N" in call.given else {}
    if "input_size" in call.given:
        sizes["input_size"] = call.own_shape(call["input_size"], 0)
    return call.run(dict.fromkeys(with_rows, 0), results, **sizes)


def _attention(results: list[Place], call: Call) -> Any:
    """Runs fused attention on this worker's rows, unless it has dropout that must be exact.

    A fused kernel draws its dropout inside, and so cannot give a worker its slice of the numbers.
    """
    if call.at or (call["dropout_p"] and call.share.exact):
        return NotImplemented
    batched = call.tensors("grad_out", "grad_out_", "query", "key", "value", "out", "logsumexp")
    masks = call.tensors("attn_mask", "attn_bias")
    batched += [name for name in masks if call[name].ndim == 4 and len(call[name]) > 1]
    if call.name not in batched or any(call[name].requires_grad for name in masks):
        return NotImplemented
    with draws.own_numbers(call, is_needed=bool(call["dropout_p"]) and "out" not in batched):
        return call.run(dict.fromkeys(batched, 0), results)


def _product(equation: str, call: Call) -> Any:
    """Runs a product of matrices or vectors. If it sums over the rows, it gives a term.

    `equation` is as for einsum. A tensor that is added to the product has no operand in it.
    """
    *operands, result = equation.replace("->", ",").split(",")
    names = call.tensors()
    labels = dict(zip(names[-len(operands) :], operands, strict=True))
    added = names[: -len(operands)]
    if added:
        labels[added[0]] = result[len(result) - call[added[0]].ndim :]
    label = labels[call.name][call.at]
    axes = {name: each.index(label) for name, each in labels.items() if label in each}
    axes = {name: at for name, at in axes.items() if call[name].shape[at] != 1}
    if label in result:
        return call.run(axes, result.index(label))
    return NotImplemented if added else call.run(axes, TERM)


def _stack(call: Call) -> Any:
    inserted = call.axes_in("dim", call.lead.ndim + 1)[0]
    return call.run({"tensors": call.at}, call.at + (inserted <= call.at))


def _repeat(call: Call) -> Any:
    at = call.at + len(call["repeats"]) - call.lead.ndim
    return call.run({"self": call.at}, at) if call["repeats"][at] == 1 else NotImplemented


def _slice_gradient(call: Call) -> Any:
    """Computes the gradient of a slice, or of one entry of an axis."""
    sizes = call["input_sizes"]
    axis = call.axes_in("dim", len(sizes))[0]
    at = call.at + (axis <= call.at and len(sizes) > call.lead.ndim)
    if at == axis:
        return NotImplemented
    return call.run({"grad_output": call.at}, at, input_sizes=call.own_shape(sizes, at))


def _embedding(call: Call) -> Any:
    return call.run({"indices": call.at}, call.at) if call.name == "indices" else NotImplemented


def _embedding_gradient(call: Call) -> Any:
    """Computes this worker's term of the gradient of an embedding table.

    It declines a table larger than what the batch looks up, since gathering the rows sends less.
    """
    ids = call["indices"]
    if call["scale_grad_by_freq"] or call.at >= ids.ndim or ids.numel() < call["num_weights"]:
        return NotImplemented
    return call.run({"grad_output": call.at, "indices": call.at}, TERM)


def _index_select(call: Call) -> Any:
    axis = call.axes_in("dim", call["self"].ndim)[0]
    if call.name == "index":
        return call.run({"index": 0}, axis)
    return call.run({"self": call.at}, call.at) if axis != call.at else NotImplemented


def _index(call: Call) -> Any:
    first, *others = call["indices"]
    if call.name != "indices" or others or first.dtype in (torch.bool, torch.uint8):
        return NotImplemented
    return call.run({"indices": call.at}, call.at)


def _likelihood(call: Call) -> Any:
    """Computes the negative log-likelihood loss, or its gradient, on this worker's rows.

    Its mean divides by the weights of the rows that count, which is a sum over workers too.
    """
    if call.at or call["self"].ndim < 2 or call.name == "weight":
        return NotImplemented
    axes = {"self": 0, "target": 0}
    if "grad_output" in call.given:
        return call.run(axes | ({"grad_output": 0} if call["grad_output"].ndim else {}), 0)
    if call["reduction"] == _NO_REDUCTION:
        return call.run(axes, [0, PLAIN])
    total, weight = whole(call.run(axes, [TERM, TERM], reduction=_SUM))
    return total / weight if call["reduction"] == _MEAN else total, weight


def _recurrent(call: Call) -> Any:
    """Runs oneDNN's recurrent layer, or its gradient, on this worker's rows.

    The layer's workspace stays a plain tensor, since it goes only to that gradient.
    """
    in_time = call.tensors("input", "output", "grad_output")
    states = call.tensors("hx_", "cx_", "cx_tmp", "hy_", "cy_", "grad_hy", "grad_cy")
    if call.name != "input" or call.at != 1:
        return NotImplemented
    axes = dict.fromkeys(in_time, 1) | dict.fromkeys(states, 0)
    return call.run(axes, [1, TERM, TERM, TERM, TERM, 0, 0] if "output" in in_time else [1, 0, 0])


def _for_each(names: str, rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


_RESAMPLING = """
    avg_pool2d avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d adaptive_max_pool2d
    max_pool2d_with_indices max_pool3d_with_indices reflection_pad1d reflection_pad2d
    replication_pad1d replication_pad2d upsample_nearest1d upsample_nearest2d upsample_nearest3d
    _upsample_nearest_exact2d upsample_linear1d upsample_bilinear2d _upsample_bilinear2d_aa
    upsample_bicubic2d upsample_trilinear3d grid_sampler_2d im2col col2im pixel_shuffle
"""
_FUSED_ATTENTION = """
    _scaled_dot_product_flash_attention_for_cpu _scaled_dot_product_flash_attention
    _scaled_dot_product_efficient_attention _scaled_dot_product_cudnn_attention
"""
_resampling = partial(_batched, "self input grid grad_output indices", [0, 0])
_RULES: dict[str, Rule] = {
    **views.RULES,
    **draws.RULES,
    **batch_norm.RULES,
    **_for_each(
        """_to_copy copy clone fill zero empty_like zeros_like ones_like full_like where
        masked_fill floor_divide hardswish hardswish_backward hardsigmoid_backward elu_backward
        hardtanh_backward leaky_relu leaky_relu_backward softplus_backward mish_backward gelu
        log_sigmoid_forward _prelu_kernel native_dropout_backward rsub""",
        _elementwise,
    ),
    **_for_each(
        """binary_cross_entropy binary_cross_entropy_backward binary_cross_entropy_with_logits
        mse_loss mse_loss_backward huber_loss huber_loss_backward""",
        _unreduced_loss,
    ),
    **_for_each("new_empty new_empty_strided new_zeros new_ones new_full", _needs_no_values),
    **_for_each(
        """_softmax _safe_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data
        cumsum cumprod sort topk flip roll glu glu_backward gather scatter scatter_add cat max min
        amax amin argmax argmin any all prod std var_mean logsumexp linalg_vector_norm""",
        _along,
    ),
    "sum": _sum,
    "mean": _mean,
    "var": _variance,
    **_for_each("tril triu", partial(_on_last, lambda call: 2)),
    "constant_pad_nd": partial(_on_last, lambda call: _padded_axes(call["pad"])),
    **_for_each("native_layer_norm native_layer_norm_backward", _layer_norm),
    **_for_each(_RESAMPLING, _resampling),
    **{f"{name}_backward": _resampling for name in _RESAMPLING.split()},
    "convolution": partial(_batched, "input", [0]),
    "convolution_backward": partial(_batched, "grad_output input", [0, TERM, TERM]),
    "native_group_norm": partial(_batched, "input", [0, 0, 0]),
    "native_group_norm_backward": partial(_batched, "grad_out input mean rstd", [0, TERM, TERM]),
    **_for_each(_FUSED_ATTENTION, partial(_attention, [0, 0])),
    **{f"{name}_backward": partial(_attention, [0, 0, 0]) for name in _FUSED_ATTENTION.split()},
    **_for_each("mm addmm", partial(_product, "ik,kj->ij")),
    **_for_each("bmm baddbmm", partial(_product, "bik,bkj->bij")),
    "mv": partial(_product, "ik,k->i"),
    "dot": partial(_product, "k,k->"),
    "stack": _stack,
    "repeat": _repeat,
    **_for_each("select_backward slice_backward", _slice_gradient),
    "embedding": _embedding,
    "embedding_dense_backward": _embedding_gradient,
    "index_select": _index_select,
    "index": _index,
    **_for_each(
        "nll_loss_forward nll_loss_backward nll_loss2d_forward nll_loss2d_backward", _likelihood
    ),
    **_for_each("mkldnn_rnn_layer mkldnn_rnn_layer_backward", _recurrent),
}


def _padded_axes(amounts: list[int]) -> int:
    """Returns how many axes, from the last, it takes to cover all that are padded."""
    last = max((at for at, amount in enumerate(amounts) if amount), default=-1)
    return math.ceil((last + 1) / 2)
