"""Private: loads SavedModels in Spark's Python workers, and calls them."""
