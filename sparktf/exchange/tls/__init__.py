"""Private: collectives over TLS 1.3, between workers that hold the same key."""
