"""Connections over TLS 1.3, between processes that hold the same key."""
