"""What a worker process does for `fit` and for `evaluate`."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import keras
import torch

from sparktf.backends.torch import generators, keras_internals, settings
from sparktf.backends.torch.arrays import Preprocess
from sparktf.backends.torch.network import Network, Probe
from sparktf.backends.torch.saved import network_files
from sparktf.backends.torch.snapshot import Snapshot
from sparktf.backends.torch.worker.assembly import Assembly
from sparktf.batches.reader import ReadingPlan
from sparktf.cluster.environment import no_gpu_error
from sparktf.cluster.worker import Worker
from sparktf.copying.seeds import Randomness
from sparktf.exchange.by_machine import with_shared_memory
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.tls.transport import TlsTransport
from sparktf.exchange.transport import SingleWorkerTransport, Transport
from sparktf.model import adaptable
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile
from sparktf.training.loop import Loop
from sparktf.training.metrics import jsonable
from sparktf.training.not_finite import NotFiniteError
from sparktf.training.outcome import FitOutcome, pack_result
from sparktf.training.plans import LoopPlan

_DIFFERS = (
    "The copy of the model predicts something else than the driver's own. Its code depends on "
    "something that a copy does not get, such as a change to an installed module or an environment "
    "variable. Read that once, and keep the value in an attribute."
)


@contextmanager
def connect(worker: Worker) -> Iterator[Collectives]:
    """Connects this worker to the others, and chooses its device. A lone worker opens no port."""
    if worker.use_gpu and not torch.cuda.is_available():
        raise no_gpu_error(os.environ.get("CUDA_VISIBLE_DEVICES"), "PyTorch", "CUDA")
    transport: Transport = SingleWorkerTransport()
    if worker.size > 1:
        tls = TlsTransport.start(worker)
        transport = with_shared_memory(tls) if worker.may_share_memory else tls
    with keras.device("cuda:0" if worker.use_gpu else "cpu"):
        yield Collectives(transport)


class _NoGuard:
    """A `StepGuard` that accepts all. Steps are not compiled, so they follow every callback."""

    def check(self, is_first: bool) -> None:
        """Does nothing, since there is nothing to refuse."""

    def check_validation(self) -> None:
        """Does nothing, likewise."""


@dataclass(frozen=True)
class FitJob:
    code: SealedFile  # a Snapshot of the model, `preprocess`, the callbacks and pending gradients
    settings: settings.Settings
    adapted: Mapping[int, adaptable.State]
    probe: Probe
    signature: Signature
    targets: Targets
    reading: ReadingPlan
    loop: LoopPlan
    seed: int
    randomness: Randomness
    generators: generators.States | None  # in place of what `seed` gives them
    exact: bool
    result: Location

    def __call__(self, worker: Worker) -> FitOutcome:
        with connect(worker) as collectives:
            model, preprocess, history = self.train(worker, collectives)
            if worker.rank != 0:
                return FitOutcome(history)
            began, directory = time.monotonic(), worker.scratch / "trained"
            network_files.write(Network(model, preprocess, self.probe), self.signature, directory)
        packed = pack_result(directory, self.result)
        return FitOutcome(history, packed, saving_seconds=time.monotonic() - began)

    def train(
        self, worker: Worker, collectives: Collectives
    ) -> tuple[keras.Model, Preprocess | None, dict[str, list[Any]]]:
        copies = Snapshot(self.code.copy_into).load(keras_internals.keras_device())
        model, preprocess, callbacks, gradients = copies
        for parameter, gradient in gradients:
            parameter.grad = gradient
        settings.adopt(self.settings)  # late, since the user's modules may have set their own
        if self.adapted:
            adaptable.give_states(model, self.adapted)
        self.probe.check(model, _DIFFERS)
        keras.utils.set_random_seed(self.seed)
        if self.generators:
            self.generators.adopt()
        self.randomness.adopt(model, preprocess)
        training, validation = self.reading.open(collectives.rank, collectives.size)
        assembly = Assembly(
            model, preprocess, self.signature, self.targets, collectives, self.exact, callbacks
        )
        replica, runners = assembly.runners(
            {True: training} | ({False: validation} if validation else {})
        )
        parts = replica, runners[True], runners.get(False)
        loop = Loop(worker, self.loop, collectives, *parts, callbacks)
        try:
            return model, preprocess, loop.run(_NoGuard())
        except NotFiniteError as error:
            raise error.explained([]) from None


@dataclass(frozen=True)
class EvaluateJob:
    code: SealedFile  # a Snapshot of a Network
    settings: settings.Settings
    signature: Signature
    targets: Targets
    reading: ReadingPlan

    def __call__(self, worker: Worker) -> dict[str, Any]:
        with connect(worker) as collectives:
            network = Snapshot(self.code.copy_into).load(keras_internals.keras_device())
            settings.adopt(self.settings)
            network.probe.check(network.model, _DIFFERS)
            described = network.model, network.preprocess, self.signature, self.targets
            reader, _ = self.reading.open(collectives.rank, collectives.size)
            runner = Assembly(*described, collectives).runners({False: reader})[1][False]
            for _ in runner.run(0, reader.schedule.steps):
                pass
            return jsonable(runner.logs())
