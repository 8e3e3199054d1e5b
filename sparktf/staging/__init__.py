"""Private: a DataFrame, arrays or existing Parquet to a table in the store."""
