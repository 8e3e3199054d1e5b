"""Prepares a worker's process for MultiWorkerMirroredStrategy, whether sparktf's or a script's."""

import os
from collections.abc import Sequence

from sparktf.cluster import nccl
from sparktf.cluster.addresses import host_and_port
from sparktf.cluster.guard import relay
from sparktf.cluster.guard.port import GuardedPort
from sparktf.cluster.worker import Worker


def prepare(worker: Worker, addresses: Sequence[str], port: GuardedPort | None) -> None:
    """Sets TF_CONFIG. Without a guarded `port`, TensorFlow's will be open to all."""
    worker.set_tf_config(addresses)
    hosts = [host_and_port(address)[0] for address in addresses]
    if port:
        credentials = worker.key.credentials
        relay.start(port, relay.Peers(worker.group_name, worker.rank, addresses, credentials))
    else:  # gRPC would send the workers' traffic to the proxy that is meant for the internet
        excluded = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
        os.environ["no_grpc_proxy"] = ",".join(filter(None, [*hosts, excluded]))  # noqa: SIM112
    if worker.use_gpu:
        for name, value in nccl.default_variables(hosts[worker.rank]).items():
            os.environ.setdefault(name, value)
        if not worker.resources.allows_open_port:  # NCCL's ports have no authentication either
            os.environ.update(nccl.ON_LOOPBACK)
