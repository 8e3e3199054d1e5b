"""Private: windows that are cut from the rows of time series, with NumPy and Arrow alone.

No window is stored. With `window`, Spark sorts the rows, and staging notes a byte of flags for
each: a new series, a gap, a missing value, held out. The driver turns those into a compressed
bitmap of the rows at which examples start. `WindowTable` numbers the examples as a table does its
rows, so their order, resuming and adapting need nothing of their own. `transform` sorts within
partitions, and its UDF remembers the last rows. That UDF is marked as random, or Spark would move
filters before it.
"""
