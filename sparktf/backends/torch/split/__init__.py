"""Runs a step that was written for one process on the rows of several.

The step gets tensors that have the whole batch's shape and hold only this worker's rows. An
operation that `rules.py` knows to keep rows apart runs on those rows, and a sum over rows gives a
term that is added to the others' when it is needed. Any other operation gets the whole batch. So a
missing rule costs time, and never changes a result.
"""
