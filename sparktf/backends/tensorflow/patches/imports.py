"""For a process that has imported TensorFlow while Keras was hidden from it."""

import os
import sys
from importlib.util import find_spec


def let_tensorflow_find_keras() -> None:
    """Adds Keras's `_tf_keras` folder to the path of the `tensorflow` package.

    Otherwise `import tensorflow.keras` would fail in a user's UDF that later runs in this process.
    """
    tf, keras = sys.modules["tensorflow"], find_spec("keras")
    roots = (keras and keras.submodule_search_locations) or []
    tf.__path__ = [*(os.path.join(root, "_tf_keras") for root in roots), *filter(None, tf.__path__)]
