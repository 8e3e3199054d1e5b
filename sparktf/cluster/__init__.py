"""Private: runs a job in one fresh process per Spark task. Knows nothing of Keras.

A process for each launch. TensorFlow sets up collectives once in a process, and Spark reuses its
Python workers. The Spark task only supervises, and returns normally whatever happens, so no JVM
trace hides the cause of a failure.

The driver gives out ranks. Tasks are a barrier stage where Spark allows one and the size is fixed,
and ordinary tasks otherwise. Either way each reports that it is waiting, and
`cluster/membership.py`, which does no I/O, decides who is in the next roster. To grow, the workers
save a checkpoint and end, and the same tasks start new ones. A loss ends the Spark job.
"""
