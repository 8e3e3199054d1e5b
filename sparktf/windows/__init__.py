"""Private: windows that are cut from the rows of time series, with NumPy and Arrow alone."""
