"""A worker takes seconds to start, so these run many fits for one start, or for none."""

import json
import tempfile
import traceback
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import tensorflow as tf

from sparktf import SparkTFError
from sparktf.cluster.launcher import launch
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.collectives import shared_memory
from sparktf.collectives.by_machine import with_shared_memory
from sparktf.collectives.connecting import connect
from sparktf.collectives.operations import Collectives
from sparktf.collectives.strategy import StrategyTransport
from sparktf.collectives.transport import Alone
from sparktf.engine.fitting import Fit
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.store.locating import resolve_store
from sparktf.store.workspace import open_workspace
from sparktf.training.startup import PRELOAD, QuickStart


@dataclass
class Outcome:
    weights: list = field(default_factory=list)  # for each rank
    histories: list = field(default_factory=list)
    printed: list = field(default_factory=list)
    transport: str = ""
    error: str = ""


def fit_together(spark, workers, fits, also_on_fewer=(), tls=False, machines=None):
    """`fits` maps a name to (estimator, frame). Real workers run them one after another.

    Those named in `also_on_fewer` then run again on the last worker alone, and on all the others.
    All together use gRPC or TLS, and the fewer shared memory. The outcomes are by name and count.
    `machines` has a letter for each rank, and those with the same one share memory.
    """
    store, jobs, sources = resolve_store(spark, None), {}, {}
    warm = WarmPlan.of(spark, Resources(workers), PRELOAD)
    outcomes, printing = defaultdict(Outcome), {}

    def on_event(event):
        if event["kind"] == "log" and event["text"].startswith("case:"):
            printing[event["rank"]] = outcomes[tuple(json.loads(event["text"][5:]))].printed
        elif event["kind"] == "log":
            printing.get(event["rank"], []).append(event["text"])

    with open_workspace(store) as workspace:
        for index, (name, (estimator, frame)) in enumerate(fits.items()):
            request = estimator.copy().setParams(max_retries=0)._as(FitRequest)
            rows = sources.setdefault(id(frame), Rows(spark, frame))
            own = replace(workspace, directory=workspace.directory / str(index))
            data = rows.prepare(request.selection, store, warm)
            jobs[name] = Fit(rows, request)._plan(data, own, Run(own.directory, None))
        job = QuickStart(partial(_train_all, jobs, also_on_fewer, machines))
        transport = "tls" if tls else "strategy"
        resources = Resources(workers, transport=transport, share_memory=bool(machines))
        by_rank = launch(spark, workspace, job, resources, on_event, "many fits", warm)
    for rows in sources.values():
        rows.close()
    for key, result in (each for results in by_rank for each in results.items()):
        if isinstance(result, str):
            outcomes[key].error = result
        else:
            outcomes[key].weights.append(result[0])
            outcomes[key].histories.append(result[1])
            outcomes[key].transport = result[2]
    return dict(outcomes)


def _train_all(jobs, also_on_fewer, machines, worker):
    if machines:
        shared_memory.machine_identity = lambda: machines[worker.rank]
        tf.config.threading.set_inter_op_parallelism_threads(2)  # as for a large model
    results = {}
    with connect(worker) as everyone:
        fewer = Collectives(Alone())
        if worker.rank < worker.size - 1 and also_on_fewer:
            network = StrategyTransport(worker.rank, worker.size - 1, group=7)
            fewer = Collectives(with_shared_memory(network))
        for collectives, names in ((everyone, jobs), (fewer, also_on_fewer)):
            worker.rank = collectives.rank
            for name in names:
                key = name, collectives.size
                print(f"case:{json.dumps(key)}")
                try:
                    model, _, history = jobs[name].train(worker, collectives)
                    results[key] = model.get_weights(), history, collectives.transport.name
                except (SparkTFError, ValueError, TypeError, AttributeError):
                    results[key] = traceback.format_exc()
    return results


def launch_here(spark, workspace, job, resources, on_event, description, warm, key=None):
    """Stands in for `launch`: the one worker is this process."""
    assert resources.num_workers == 1
    with tempfile.TemporaryDirectory() as scratch:

        def emit(kind, **fields):
            return on_event({"kind": kind, "rank": 0, **fields})

        alone = {"rank": 0, "size": 1, "use_gpu": False, "pin_to_cores": lambda: None}
        alone |= {"is_asked_to_pause": False, "announce_pausable": lambda: None}
        alone |= {"announce_advance": lambda: None}
        return [job(SimpleNamespace(scratch=Path(scratch), emit=emit, ask=emit, key=key, **alone))]
