"""Takes steps eagerly and on one worker alone, and then puts the model back as it was."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.patches import draws
from sparktf.backends.tensorflow.patches import steps as patches
from sparktf.backends.tensorflow.worker.snapshots import snapshot
from sparktf.backends.tensorflow.worker.unlisted import unlisted_variables
from sparktf.copying.trials import left_as_it_was
from sparktf.model import state_access
from sparktf.model.libraries import is_a, overrides
from sparktf.model.reachable import reachable
from sparktf.training.replica import metrics_of


class DryRun:
    def __init__(self, model: keras.Model, training: bool) -> None:
        self._step = model.train_step if training else model.test_step
        self.losses: list[float] = []  # whose gradients the steps took

    def step(self, data: Any) -> bool:
        """Takes one step, and returns whether it worked.

        If not, the real step raises, with a traceback that makes sense.
        """
        try:
            self._step(data)
        except Exception:
            return False
        return True


@contextmanager
def dry_run(model: keras.Model, training: bool) -> Iterator[DryRun]:
    """Yields a DryRun whose steps leave no trace, but for new variables."""
    run = DryRun(model, training)
    has_own_step = overrides(model, "train_step")

    def gradient(tape: Any, target: Any, sources: Any, *more: Any, **named: Any) -> Any:
        if not any(map(state_access.is_variable, tf.nest.flatten(sources))):
            return patches.plain_gradient(tape, target, sources, *more, **named)
        run.losses += [float(tf.reduce_sum(each)) for each in tf.nest.flatten(target)]
        return tf.nest.map_structure(tf.zeros_like if has_own_step else lambda _: None, sources)

    def apply(optimizer: keras.Optimizer, grads: Any, trainable_variables: Any = None) -> None:
        if not state_access.is_built(optimizer):
            state_access.build(optimizer, trainable_variables)

    changing = state_access.changed_by_a_call(model, with_weights=has_own_step)
    with ExitStack() as stack:
        stack.callback(lambda: [each.reset_state() for each in metrics_of(model) if each.variables])
        stack.enter_context(left_as_it_was(model))
        stack.enter_context(
            snapshot([*changing, *patches.seed_states(model), *unlisted_variables(model)])
        )
        stack.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
        tf.config.run_functions_eagerly(True)
        stack.enter_context(patches.gradient(gradient))
        stack.enter_context(draws.stateful_draws(lambda seed: tf.zeros([2], tf.int64)))
        for kind in {type(each) for each in reachable(model) if is_a(each, "Optimizer")}:
            stack.enter_context(patches.optimizer_apply(kind, apply))
        yield run
