"""Private: everything that needs TensorFlow or tf_keras."""
