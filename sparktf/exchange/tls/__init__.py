"""Private: collectives over TLS 1.3, between workers that hold the same key.

A message is a step number, an operation, a type and a size, and then an array's bytes. A receiver
reads only as much as it expects, and raises if the rest differs from its own.
"""
