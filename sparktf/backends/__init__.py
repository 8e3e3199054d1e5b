"""Private: what is particular to each of Keras's backends, and the interface that hides it."""
