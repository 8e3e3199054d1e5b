"""Puts TensorFlow's port, which has no authentication, behind TLS. Takes Linux, and no privilege.

TensorFlow listens on every interface. But it can share its port, and the kernel lets the first
listener on a shared port choose who gets each connection (`port.py`). So a relay listens first. It
takes every connection, and passes on to TensorFlow only those that have shown the job's key.
TensorFlow's own calls go out through the same relay, as its proxy (`proxy.py`).

While the relay passes a connection on, the port's program lets through the one source port that the
relay holds.
"""
