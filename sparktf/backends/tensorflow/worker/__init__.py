"""Private: what a worker process does with TensorFlow, around the loop of `training`."""
