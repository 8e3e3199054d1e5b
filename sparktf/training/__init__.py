"""Private: runs in the training process. Never imports Spark.

Many steps in one call. Steps loop inside a graph. Workers return to Python about twice a second, to
agree on stopping and on checkpoints. Metrics are merged at the end of an epoch, when the workers
also compare checksums of their weights.
"""
