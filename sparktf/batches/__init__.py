"""Private: the order of the rows, the readers and their cache."""
