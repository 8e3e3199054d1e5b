"""The TLS settings of both ends."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager


def context_for(credentials: str, is_server: bool) -> ssl.SSLContext:
    """Makes a TLS context that demands the job's own certificate, and trusts nothing else."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False  # the certificate stands for the job, not for a host
    context.verify_mode = ssl.CERT_REQUIRED
    context.load_verify_locations(cadata=credentials)
    with _as_path(credentials) as certificate, _as_path(credentials) as key:
        context.load_cert_chain(certificate, key)
    if is_server:
        context.num_tickets = 0
    return context


@contextmanager
def _as_path(text: str) -> Iterator[str]:
    """Yields the path of a pipe that holds `text`.

    `ssl` takes a key only from a path, and a pipe keeps the key off the disk.
    """
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as file:
            file.write(text)
        yield f"/dev/fd/{reading}"
