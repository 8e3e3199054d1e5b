"""Takes steps eagerly and on one worker alone, to watch what the user's code does in them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from sparktf.model import state_access
from sparktf.model.copying.custom_objects import reachable
from sparktf.model.libraries import is_a, overrides
from sparktf.model.patches import steps as patches
from sparktf.training.snapshots import snapshot
from sparktf.training.step.global_batch import layers_that_sum_activity
from sparktf.training.step.gradients import is_variable
from sparktf.training.unlisted import unlisted_variables


class DryRun:
    def __init__(self, model: keras.Model, training: bool) -> None:
        self._step = model.train_step if training else model.test_step
        # Of the last step's gradients: whether each is for weights, and the value of its target.
        self.targets: list[tuple[bool, float]] = []

    def step(self, data: Any) -> bool:
        """Whether it worked. If not, the real step raises, with a traceback that makes sense."""
        self.targets = []
        try:
            self._step(data)
        except Exception:
            return False
        return True


@contextmanager
def dry_run(model: keras.Model, training: bool) -> Iterator[DryRun]:
    """Steps taken in here leave no trace, but for new variables."""
    run = DryRun(model, training)
    has_own_step = overrides(model, "train_step")

    def gradient(tape: Any, target: Any, sources: Any, *more: Any, **named: Any) -> Any:
        of_weights = any(map(is_variable, tf.nest.flatten(sources)))
        scalars = [each for each in tf.nest.flatten(target) if each.shape.num_elements() == 1]
        run.targets.append((of_weights, sum(float(tf.reduce_sum(each)) for each in scalars)))
        if not of_weights:
            return patches.plain_gradient(tape, target, sources, *more, **named)
        return tf.nest.map_structure(tf.zeros_like if has_own_step else lambda _: None, sources)

    def reduce(values: Any, sample_weight: Any = None, mask: Any = None, **named: Any) -> Any:
        # Keras's own sum is handled exactly, so it must not be found here.
        named |= {"reduction": "sum_over_batch_size"} if named.get("reduction") == "sum" else {}
        return patches.plain_loss_reduction(values, sample_weight, mask, **named)

    def apply(optimizer: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
        if not state_access.is_built(optimizer):
            state_access.build(optimizer, trainable_variables)

    def parts(kind: str) -> list[Any]:
        return [each for each in reachable(model) if is_a(each, kind)]

    changing = state_access.changed_by_a_call(model, with_weights=has_own_step)
    with ExitStack() as stack:
        stack.callback(lambda: [each.reset_state() for each in parts("Metric") if each.variables])
        stack.enter_context(
            snapshot([*changing, *patches.seed_states(model), *unlisted_variables(model)])
        )
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)
        stack.enter_context(patches.gradient(gradient))
        stack.enter_context(patches.loss_reduction(reduce))
        summing = layers_that_sum_activity(model)  # handled exactly too
        stack.enter_context(patches.scaled_activity_penalties(summing, lambda rows: 1 / len(rows)))
        for kind in set(map(type, parts("Optimizer"))):
            stack.enter_context(patches.optimizer_apply(kind, apply))
        yield run
