"""The lock for a user's model, which saving and tracing change for a moment."""

import threading

# A tuner's threads share one Keras model.
lock = threading.RLock()
