"""A worker takes seconds to start, so this runs a job without one."""

import tempfile
from pathlib import Path

from tests.support.ranks import stand_in_worker


def launch_here(spark, workspace, job, resources, on_event, description, warm, key=None):
    """Stands in for `launch`: the one worker is this process."""
    assert resources.num_workers == 1

    def emit(kind, **fields):
        return on_event({"kind": kind, "rank": 0, **fields})

    with tempfile.TemporaryDirectory() as scratch:
        return [job(stand_in_worker(Path(scratch), key, emit))]
