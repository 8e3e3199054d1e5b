"""Private: sums and gathers across the workers, over one of several transports."""
