"""Chooses the transport for a job's workers, and connects them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from sparktf.cluster.environment import no_gpu_error
from sparktf.cluster.worker import Worker
from sparktf.collectives.by_machine import with_shared_memory
from sparktf.collectives.failures import recognising_cluster_failures
from sparktf.collectives.operations import Collectives
from sparktf.collectives.strategy import StrategyTransport
from sparktf.collectives.tls.transport import TlsTransport
from sparktf.collectives.transport import Alone, Transport


@contextmanager
def connect(worker: Worker) -> Iterator[Collectives]:
    """Must come before any TensorFlow operation. A lone worker opens no port."""
    if worker.use_gpu and not tf.config.list_physical_devices("GPU"):
        raise no_gpu_error(os.environ.get("CUDA_VISIBLE_DEVICES"))
    with recognising_cluster_failures(worker.size):
        transport = _transport(worker)
        try:
            yield Collectives(transport)
        except Exception:
            if failure := transport.first_failure():
                raise failure from None
            raise


def _transport(worker: Worker) -> Transport:
    if worker.size == 1:
        return Alone()
    credentials = worker.key.credentials
    network = (
        TlsTransport.start(worker, credentials) if credentials else StrategyTransport.start(worker)
    )
    return with_shared_memory(network) if worker.may_share_memory else network
