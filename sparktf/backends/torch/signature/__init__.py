"""Finds out what a model takes and gives, by trying it on a few rows."""
