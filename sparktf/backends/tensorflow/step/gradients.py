"""Turns a share's gradients into the batch's, ahead of all that a step does with them."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.step.gradient_buffers import GradientBuffers
from sparktf.backends.tensorflow.step.share import Share
from sparktf.model.state_access import is_variable


class Gradients:
    def __init__(self, share: Share) -> None:
        self._share = share
        # Counted as the step runs, since one trace of a user's tf.function may serve many calls.
        self._sums = tf.Variable([0], dtype=tf.int64, shape=[None], trainable=False)
        self._taken = tf.Variable(0, dtype=tf.int64, trainable=False)

    def expect(self, sums: Sequence[bool]) -> None:
        """Records which of the step's gradients with respect to inputs are those of sums."""
        if sums:
            self._sums.assign(list(map(int, sums)))
            self._taken.assign(0)

    def take(
        self,
        is_shared: Callable[[Any], bool],
        exchange: bool,
        tape: tf.GradientTape,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        unconnected_gradients: Any = tf.UnconnectedGradients.NONE,
    ) -> Any:
        """Replaces `GradientTape.gradient`: weights the targets, and sums variables' gradients.

        Without `exchange`, the gradients are weighted but the caller has to sum them over the
        workers.
        """
        share, flat, targets = self._share, tf.nest.flatten(sources), tf.nest.flatten(target)
        shared = [at for at, source in enumerate(flat) if is_variable(source)]
        given = tf.nest.flatten(output_gradients) if output_gradients is not None else []
        of_sum = tf.cast(share.has_rows, tf.float64)
        of_scalar = share.fraction if shared else tf.where(self._is_sum(), of_sum, share.fraction)
        weights = []
        for index, each in enumerate(targets):
            # TensorFlow sums a target that has an entry for each row.
            weight = tf.cast(of_scalar if each.shape.num_elements() == 1 else of_sum, each.dtype)
            own = given[index] if given else None
            weights.append(weight * (tf.ones_like(each) if own is None else own))
        gradients = patches.plain_gradient(tape, targets, flat, weights, unconnected_gradients)
        if shared and exchange and not share.is_whole:
            own = [gradients[at] for at in shared]
            plan = GradientBuffers(share.collectives, own, [flat[at] for at in shared], is_shared)
            summed = plan.unpack(plan.send(plan.pack(own, share.has_rows), share.has_rows))
            for at, each in zip(shared, summed, strict=True):
                gradients[at] = each
        return tf.nest.pack_sequence_as(sources, gradients)

    def _is_sum(self) -> tf.Tensor:
        index = tf.minimum(self._taken.assign_add(1), tf.size(self._sums, tf.int64)) - 1
        return tf.gather(self._sums, index) > 0
