"""Chooses the transport for a job's workers, and connects them."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.collectives.failures import recognising_cluster_failures
from sparktf.backends.tensorflow.collectives.strategy import StrategyTransport
from sparktf.backends.tensorflow.collectives.tensors import AsArrays, TensorCollectives
from sparktf.cluster import strategy_setup
from sparktf.cluster.environment import no_gpu_error
from sparktf.cluster.guard.port import GuardedPort, GuardError
from sparktf.cluster.neighbours import reserve_port
from sparktf.cluster.worker import Worker
from sparktf.exchange.by_machine import with_shared_memory
from sparktf.exchange.shared_memory import SharedMemory
from sparktf.exchange.tls.transport import TlsTransport
from sparktf.exchange.transport import SingleWorkerTransport

_NO_PORT = 0


@contextmanager
def connect(worker: Worker) -> Iterator[TensorCollectives]:
    """Connects a worker to its peers, and yields their collectives.

    It must come before any TensorFlow operation. A lone worker opens no port.
    """
    if worker.use_gpu and not tf.config.list_physical_devices("GPU"):
        raise no_gpu_error(os.environ.get("CUDA_VISIBLE_DEVICES"))
    with recognising_cluster_failures(worker.size):
        collectives = _collectives(worker)
        try:
            yield collectives
        except Exception:
            if isinstance(collectives.tensors, AsArrays) and collectives.tensors.first_failure:
                raise collectives.tensors.first_failure from None
            raise


def _collectives(worker: Worker) -> TensorCollectives:
    if worker.size == 1:
        return TensorCollectives(SingleWorkerTransport())
    tls = TlsTransport.start(worker)
    strategy = None if worker.resources.transport == "tls" else _form_strategy(worker, tls)
    transport = with_shared_memory(tls) if worker.may_share_memory else tls
    return TensorCollectives(transport, None if isinstance(transport, SharedMemory) else strategy)


def _form_strategy(worker: Worker, tls: TlsTransport) -> StrategyTransport | None:
    """Forms the strategy if every worker has a port for it. Returns it if it is to carry sums."""
    resources = worker.resources
    uses_nccl = resources.uses_nccl(worker.is_on_one_machine)
    carries_sums = uses_nccl or resources.transport == "strategy"
    if carries_sums and resources.allows_open_port:
        guarded = None
        with reserve_port(worker.addresses[worker.rank]) as reservation:
            ports = tls.gather(np.array([reservation.getsockname()[1]]))
    else:
        guarded = _guarded_port(worker)
        ports = tls.gather(np.array([guarded.number if guarded else _NO_PORT]))
    if _NO_PORT in ports:
        if guarded:
            guarded.close()
        return None
    hosts = [address.rpartition(":")[0] for address in worker.addresses]
    addresses = [f"{host}:{port}" for host, (port,) in zip(hosts, ports, strict=True)]
    strategy_setup.prepare(worker, addresses, guarded)
    strategy = StrategyTransport.start(worker, on_gpu=uses_nccl)
    return strategy if carries_sums else None


def _guarded_port(worker: Worker) -> GuardedPort | None:
    try:
        return GuardedPort.open()
    except GuardError as error:
        text = f"The workers use TLS alone. TensorFlow's port cannot be guarded here: {error}."
        worker.emit("log", level=logging.INFO, text=text)
        return None
