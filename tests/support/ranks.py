"""Real worker processes that fit one model after another, with no Spark and no JVM."""

import gc
import io
import json
import multiprocessing
import os
import pickle
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from sparktf import _backend, _pickling
from sparktf.cluster.environment import library_environment
from sparktf.cluster.protocol import PeerLostError, Resources
from sparktf.columns import in_memory
from sparktf.exchange import shared_memory
from sparktf.exchange.by_machine import with_shared_memory
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.tls.transport import TlsTransport
from sparktf.exchange.transport import SingleWorkerTransport
from sparktf.training.undividable import UndividableError
from tests.support.tls_ranks import KEY, meshes


@dataclass
class Outcome:
    weights: list = field(default_factory=list)  # for each rank
    histories: list = field(default_factory=list)
    printed: list = field(default_factory=list)
    transport: str = ""
    reports: list = field(default_factory=list)  # of progress, as the driver would get them
    error: str = ""
    undivided: str = ""  # why one worker has trained it

    @property
    def coupled(self):
        """The line of the log that names what has got the whole batch."""
        return " ".join(line for line in self.printed if "get the whole batch" in line)


class Ranks:
    def __init__(self):
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(
            [__name__, f"sparktf.backends.{_backend.in_use()}.worker.jobs"]
        )
        self._pools = []

    def fit(self, estimator, rows, workers, machines=None, conf=None, run=None):
        """`rows` maps names to columns. Ranks with one letter in `machines` share memory, and
        all others use TLS. `run` is a folder with the checkpoints of a run that may go on.
        """
        with ExitStack() as stack:
            try:
                job = _planned(estimator, rows, stack, conf or {}, run)
            except Exception:
                return Outcome(error=traceback.format_exc())
            outcome = self._train(job, workers, machines)
            if UndividableError.__name__ in outcome.error:
                reason, outcome = outcome.error.splitlines()[-1], self._train(job, 1, None)
                outcome.undivided = reason
            return outcome

    def close(self):
        for pool in self._pools:
            for process in (pool._processes or {}).values():
                process.kill()
            pool.shutdown()
        self._pools = []

    def _train(self, job, workers, machines):
        while len(self._pools) < workers:
            self._pools.append(ProcessPoolExecutor(1, self._context, _start_rank))
        pairs = zip(self._pools, meshes(workers), strict=False)
        futures = [pool.submit(_train_rank, job, mesh, machines) for pool, mesh in pairs]
        try:
            by_rank = [each.result() for each in futures]
        except BaseException:  # such as the test's time limit
            self.close()
            raise
        errors = sorted(filter(None, (each.error for each in by_rank)), key=_is_consequence)
        return Outcome(
            [weights for each in by_rank for weights in each.weights],
            [history for each in by_rank for history in each.histories],
            [line for each in by_rank for line in each.printed],
            by_rank[0].transport,
            by_rank[0].reports,
            errors[0] if errors else "",
        )


def _is_consequence(error):
    return PeerLostError.__name__ in error


def _planned(estimator, rows, stack, conf, run):
    # Only here, since the ranks import this module and must not load Spark.
    from sparktf.engine.planning import FitPlanner
    from sparktf.engine.request import FitRequest
    from sparktf.engine.rows import Rows, RowSource
    from sparktf.engine.runs import Run
    from sparktf.store.location import Location

    class InMemory(RowSource):
        def types(self, selection):
            return {name: in_memory.column_type(name, columns[name]) for name in selection.used}

        def stage(self, selection, stager):
            used = {name: columns[name] for name in selection.used}
            return stager.stage_batches([used], self.types(selection), selection)

    columns = {name: pa.array([np.asarray(x).tolist() for x in rows[name]]) for name in rows}
    store = Location.parse(stack.enter_context(tempfile.TemporaryDirectory()))
    source = stack.enter_context(closing(Rows(SimpleNamespace(conf=conf), InMemory())))
    request = estimator.copy().setParams(max_retries=1 if run else 0)._as(FitRequest)
    planner, workspace = FitPlanner(source, request), source.workspace(store)
    directory = Location.parse(str(run)) if run else workspace.directory
    data = source.prepare(planner.request.selection, store)
    job = planner.plan(data, workspace, Run(directory, None))
    return _pickling.dumps(job, "the job")


def _start_rank():
    os.environ.update(library_environment(os.environ, (), cpus=1))
    gc.freeze()  # or every full collection would go through all of TensorFlow


def _train_rank(job, mesh, machines):
    size, printed, outcome = len(mesh.addresses), io.StringIO(), Outcome()
    task = {"cluster": {"worker": mesh.addresses}, "task": {"type": "worker", "index": mesh.rank}}
    os.environ["TF_CONFIG"] = json.dumps(task)
    shared_memory.machine_identity = lambda: machines[mesh.rank]
    reports = []

    def emit(kind, **fields):
        reports.extend([fields] * (kind == "progress"))

    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(TlsTransport(mesh, mesh.listen())) as tls,
        redirect_stdout(printed),
    ):
        transport = (
            SingleWorkerTransport() if size == 1 else with_shared_memory(tls) if machines else tls
        )
        worker = stand_in_worker(Path(scratch), KEY, emit, mesh.rank, size)
        try:
            job = pickle.loads(job)
            collectives = Collectives(transport)
            if _backend.in_use() == "tensorflow":
                collectives = _backend.module("collectives.tensors").TensorCollectives(transport)
                if mesh.rank:  # they would repeat the first's comparison with the driver's model
                    job = replace(job, expected=SimpleNamespace(check=lambda *_: None))
            model, _, history = job.train(worker, collectives)
            outcome = Outcome([model.get_weights()], [history], transport=transport.name)
        except Exception:
            outcome.error = traceback.format_exc()
    outcome.printed, outcome.reports = printed.getvalue().splitlines(), reports
    return outcome


def stand_in_worker(scratch, key, emit, rank=0, size=1):
    """What a job asks of its `Worker`, without a supervisor."""
    idle = dict.fromkeys(["pin_to_cores", "announce_pausable", "announce_advance"], lambda: None)
    place = {"rank": rank, "size": size, "resources": Resources(size), "use_gpu": False}
    return SimpleNamespace(
        scratch=scratch, emit=emit, ask=emit, key=key, is_asked_to_pause=False, **place, **idle
    )
