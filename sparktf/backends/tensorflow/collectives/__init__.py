"""Private: sums and gathers of tensors, on an exchange of arrays or on the strategy."""
