"""Private: a DataFrame, arrays or existing Parquet to a table in the store.

Staging also checks. The one pass that writes Parquet records each column's lengths, range and
missing values, so bad data is refused before a worker starts. Lists of numbers are staged as bytes,
which Parquet reads and writes several times faster. Row order is then arithmetic on row numbers
(`batches/order.py`), and a position in it is all that a checkpoint needs.
"""
