"""Tells the cluster's failures, which a relaunch may cure, from errors in the user's code."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from sparktf.cluster.addresses import PortTakenError
from sparktf.cluster.protocol import PeerLostError

_NAMES_A_PEER = re.compile(r"[Cc]ollective|/job:(worker|chief)")


@contextmanager
def recognising_cluster_failures(workers: int) -> Iterator[None]:
    """Turns TensorFlow's errors for a taken port or a lost peer into sparktf's own.

    TensorFlow raises the same classes for other causes, so the message has to tell.
    """
    try:
        yield
    except tf.errors.UnknownError as error:
        if "Could not start gRPC server" in error.message:
            raise PortTakenError(error.message) from error
        raise
    except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
        if workers > 1 and _NAMES_A_PEER.search(error.message):
            raise PeerLostError(traceback.format_exc()) from error
        raise
