"""Private: a trained model's SavedModel and Keras files."""
