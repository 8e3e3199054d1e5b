"""Private: finds a model's signature by tracing it, and turns feeds into tensors."""
