"""Private: sums and gathers of NumPy arrays across the workers, over one of several transports.

One transport interface. `Collectives` is written once, on top of a `Transport`. The default is
`exchange/tls/`, whose algorithms are in `rounds.py` and need no socket to be tested. Workers
connect by it first, and so agree on whether all can put TensorFlow's port behind `cluster/guard/`.
If so they form the strategy, which carries the tensors where NCCL or the conf asks for it. Workers
that share a machine and a network namespace sum in an unnamed shared buffer, and `by_machine.py`
has only the first of each machine use the network. The exactness tests run models on each of these,
and assert which transport ran. A fake, whose ranks are threads, tests protocols and lost peers
without Spark.
"""
