"""A trained model's files."""
