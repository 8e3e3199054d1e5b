"""Scores columns, in Spark's Python workers and in a served model."""
