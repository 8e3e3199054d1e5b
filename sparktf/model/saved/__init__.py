"""Private: the files of a trained model, and its exports."""
