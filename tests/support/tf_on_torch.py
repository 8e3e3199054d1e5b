"""The few functions of TensorFlow that the shared cases call, for running those on PyTorch."""

from types import SimpleNamespace

import torch
from keras import ops

reduce_mean, reduce_sum, reduce_max, reduce_logsumexp = ops.mean, ops.sum, ops.max, ops.logsumexp
sqrt, square, abs, shape, size = ops.sqrt, ops.square, ops.abs, ops.shape, ops.size
reshape, maximum, minimum, identity = ops.reshape, ops.maximum, ops.minimum, torch.clone
cast, int32 = ops.cast, "int32"
linalg, math = SimpleNamespace(diag_part=torch.diagonal), SimpleNamespace(top_k=torch.topk)
strings = SimpleNamespace(as_string=torch.clone, to_number=torch.clone)


def gather(table, ids):
    return ops.take(table, ids, axis=0)


def matmul(first, second, transpose_b):
    return first @ (second.T if transpose_b else second)


def clip_by_global_norm(gradients, most):
    norm = torch.stack([each.norm() for each in gradients]).norm()
    return [each * most / norm.clamp(min=most) for each in gradients], norm


def function(code=None, input_signature=None):
    return code or (lambda decorated: decorated)


def TensorSpec(shape):
    return shape


class GradientTape:
    def __enter__(self):
        return self

    def __exit__(self, *_):
        return False

    def watch(self, tensor):
        tensor.requires_grad_()

    def gradient(self, target, sources):
        if torch.is_tensor(sources):
            return torch.autograd.grad(target.sum(), sources, create_graph=True)[0]
        found = torch.autograd.grad(target, [each.value for each in sources], allow_unused=True)
        return [each if each is None else each.detach() for each in found]
