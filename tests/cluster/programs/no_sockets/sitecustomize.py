"""Forbids sparktf's code any socket, in a session that has asked for that with a file."""

import os
import sys


def forbid(event, arguments):
    if event != "socket.__new__" or not os.path.exists(os.environ["NO_SOCKETS_FILE"]):
        return
    frame = sys._getframe(1)
    while frame.f_globals["__name__"] == "socket":
        frame = frame.f_back
    if frame.f_globals["__name__"].startswith("sparktf."):
        raise PermissionError("no sockets here")


sys.addaudithook(forbid)
