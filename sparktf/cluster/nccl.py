"""The settings that NCCL needs on a cluster, where the user has not made them."""

import fcntl
import shutil
import socket
import struct
from contextlib import suppress

ON_LOOPBACK = {"NCCL_SOCKET_IFNAME": "=lo"}
_SIOCGIFADDR = 0x8915
# A container gets 64 MiB unless it asks for more.
_ENOUGH_SHARED_BYTES = 512 << 20


def default_variables(host: str) -> dict[str, str]:
    """Returns the variables that NCCL should have, unless the user has set them.

    `host` is the name or address under which the other workers reach this one.
    """
    variables = {}
    # By itself NCCL may pick a bridge that leads nowhere, and then wait for ever.
    if interface := _interface_with(host):
        variables["NCCL_SOCKET_IFNAME"] = f"={interface}"  # without "=" it is a prefix
    with suppress(OSError):
        if shutil.disk_usage("/dev/shm").free < _ENOUGH_SHARED_BYTES:
            variables["NCCL_SHM_DISABLE"] = "1"
    return variables


def _interface_with(host: str) -> str | None:
    """Returns the name of the network interface that has the address of `host`, or None.

    It works for IPv4 on Linux.
    """
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        for _, name in socket.if_nameindex():
            with suppress(OSError):  # it has no address
                answer = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                if socket.inet_ntoa(answer[20:24]) == socket.gethostbyname(host):
                    return name
    return None
