"""Shows the workers' output at the driver."""

import logging
import sys

from tqdm import tqdm

from sparktf.cluster.protocol import Event

_LOG = logging.getLogger("sparktf.worker")


def tagged(event: Event) -> str:
    return f"[rank {event['rank']}] {event['text']}"


def show_output(event: Event, verbose: bool) -> None:
    """Logs a "log" event. If logging would drop it, a verbose job prints it above the bar."""
    if event["kind"] != "log":
        return
    level = event["level"]
    if _LOG.hasHandlers() and _LOG.isEnabledFor(level):
        _LOG.log(level, "%s", tagged(event), extra={"rank": event["rank"]})
    elif level >= (logging.INFO if verbose else logging.WARNING):
        tqdm.write(tagged(event), file=sys.stderr)
