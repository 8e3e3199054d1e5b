"""Private: the Spark ML interface. Import its classes from `sparktf`."""

import os

# Whatever model the user builds next, TensorFlow would take all of the driver's GPU memory for it.
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
