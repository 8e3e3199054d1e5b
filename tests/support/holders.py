"""Users' objects that hold sparktf's own, and so put its class names into a saved estimator."""

import keras


class Distils(keras.callbacks.Callback):
    def __init__(self, teacher, estimator, orca):
        super().__init__()
        self.teacher, self.estimator, self.orca = teacher, estimator, orca
