"""Copies Keras's objects and the user's code as they are in memory, on any backend."""
