"""Finds the variables that a model holds or names, and that Keras lists nowhere."""

import keras
import tensorflow as tf

from sparktf.backends.tensorflow.copying.variables import variables_within
from sparktf.backends.tensorflow.object_internals import key_of
from sparktf.backends.tensorflow.patches.steps import seed_states
from sparktf.model.libraries import is_a
from sparktf.model.reachable import reachable
from sparktf.model.state_access import backend_variable, optimizer_variables, weights_of


def unlisted_variables(model: keras.Model) -> list[tf.Variable]:
    """Returns the variables that a model holds or names, and that Keras does not list.

    Examples are a loss's variable that a callback changes, and a step counter that is a
    tf.Variable.
    """
    listed = [*weights_of(model), *seed_states(model)]
    for part in reachable(model):
        if is_a(part, "Optimizer"):
            listed += optimizer_variables(part)
        elif is_a(part, "Metric"):
            listed += part.variables
    known = {key_of(backend_variable(each)) for each in listed}
    return [each for each in variables_within(model) if key_of(each) not in known]
