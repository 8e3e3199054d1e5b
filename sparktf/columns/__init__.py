"""Private: Spark's and Arrow's columns to tensors: types, profiles, missing values."""
