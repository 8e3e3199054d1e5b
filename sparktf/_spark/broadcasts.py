"""Broadcasts whose file at the driver goes when nothing uses them any more.

Spark frees an unused broadcast's blocks by itself, but only `destroy()` removes its file, and that
would break the DataFrames that still refer to it. Only the JVM knows of those.
"""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext

_POLL_SECONDS = 1
# Smaller files wait for a collection that comes anyway, such as Spark's every 30 minutes.
_WORTH_A_COLLECTION = 8 << 20


def broadcast(context: SparkContext, content: bytes) -> Callable[[], bytes]:
    sent: Any = context.broadcast(content)
    jvm: Any = context._jvm
    in_jvm, file = jvm.java.lang.ref.WeakReference(sent._jbroadcast), Path(sent._path)
    is_large = len(content) >= _WORTH_A_COLLECTION
    dropped: SimpleQueue[None] = SimpleQueue()  # unlike an Event, it is safe in a finalizer
    weakref.finalize(sent, dropped.put, None).atexit = False

    def remove_when_unused() -> None:
        dropped.get()
        time.sleep(_POLL_SECONDS)  # for py4j to let go of it
        with suppress(Py4JError):
            if is_large and context._jsc:
                jvm.System.gc()
            while context._jsc and in_jvm.get() is not None:
                time.sleep(_POLL_SECONDS)
            file.unlink(missing_ok=True)

    threading.Thread(target=remove_when_unused, daemon=True, name="sparktf-broadcast").start()
    return lambda: sent.value
