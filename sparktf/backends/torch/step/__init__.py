"""Takes a model's steps on a worker's share of each batch."""
