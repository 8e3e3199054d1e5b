"""Private: makes a step on each worker's share act as one step on the whole batch."""
