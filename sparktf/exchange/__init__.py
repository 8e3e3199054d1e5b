"""Private: sums and gathers of NumPy arrays across the workers, over one of several transports."""
