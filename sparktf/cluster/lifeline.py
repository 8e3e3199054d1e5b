"""Ties the life of a worker to that of another process."""

import fcntl
import os
import signal
import sys


def end_group_when_closed(pipe: int) -> None:
    """Has Linux kill this process, and all that it starts, when the pipe's other end closes.

    That also ends a worker that is stopped, or too busy to notice.
    """
    if sys.platform == "linux":
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
