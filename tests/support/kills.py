"""Kills a process that overwrites something, once at each of its writes."""

import os
import signal
import threading
import traceback
from contextlib import contextmanager
from itertools import count

from sparktf.store import location
from sparktf.store.files import Files

_STEPS = ["make_directory", "remove_file", "remove_directory", "move"]


def after_each_kill(reset, overwrite, writes=()):
    """Yields after each try. The first is killed at its first write, and the last not at all.

    A write is a change to a store, or a call of one of `writes`, which are (owner, name).
    """
    for fatal in count():
        reset()
        if not (child := os.fork()):
            # In a new thread, py4j opens a connection of its own.
            thread = threading.Thread(target=_try, args=(overwrite, writes, fatal))
            thread.start()
            thread.join()
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except BaseException:
            os.kill(child, signal.SIGKILL)
            raise
        assert status in (0, -signal.SIGKILL)
        yield
        if status == 0:
            return


def _try(overwrite, writes, fatal):
    calls, plain_writing = count(), Files.writing

    def die_if_due():
        if next(calls) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def mortal(plain):
        return lambda *given: die_if_due() or plain(*given)

    @contextmanager
    def writing(files, path):
        with plain_writing(files, path) as file:
            yield file
            die_if_due()  # with the file still open

    try:
        location._open.cache_clear()  # the parent's clients hold its connections
        Files.writing = writing
        for owner, name in [*writes, *((Files, step) for step in _STEPS)]:
            setattr(owner, name, mortal(getattr(owner, name)))
        overwrite()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
