"""A fit's model on PyTorch, from what the user gave to the job of the workers.

A function that builds the model is called only here, so executors need no access to a model hub.
"""

import copy
import hashlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import keras

from sparktf.backends.torch import arrays, generators, settings
from sparktf.backends.torch.driver import adaptation, functions, refusals
from sparktf.backends.torch.network import Probe
from sparktf.backends.torch.saved.network_files import VERSIONS
from sparktf.backends.torch.saved.trained_model import TrainedModel
from sparktf.backends.torch.scoring.task_function import TaskFunction
from sparktf.backends.torch.signature import planning
from sparktf.backends.torch.snapshot import Snapshot
from sparktf.backends.torch.step import padding
from sparktf.backends.torch.step.module_state import pending_gradients
from sparktf.backends.torch.worker import startup
from sparktf.backends.torch.worker.jobs import FitJob
from sparktf.batches.reader import ReadingPlan
from sparktf.copying.memento import Memento, objects_within
from sparktf.engine import blueprint, randomness
from sparktf.engine.blueprint import Plan
from sparktf.engine.request import FitRequest
from sparktf.engine.rows import Rows
from sparktf.engine.runs import Run
from sparktf.inference.passes import TablePass
from sparktf.model import adaptable
from sparktf.model.fingerprint import fingerprint
from sparktf.model.locking import lock
from sparktf.model.signature import Signature
from sparktf.model.users_code import is_users
from sparktf.staging.tables import Prepared
from sparktf.store.sealed import SealedFile
from sparktf.store.workspace import Workspace


class Blueprint(blueprint.Blueprint):
    variables = startup.VARIABLES

    def __init__(self, rows: Rows, request: FitRequest) -> None:
        super().__init__(rows, request)
        self.preload = startup.preload_for(request.resources.use_gpu)
        self._randomness = randomness.of(request, generators.is_program_seeded())
        self._is_function = not hasattr(request.model, "parameters")
        self._generators = None
        if self._randomness.python_and_numpy:
            self._generators = generators.States.of_this_process()
        self._states: dict[int, adaptable.State] = {}
        self._take(self._built(self.model_for(), 0) if self._is_function else request.model)
        self._fingerprint = fingerprint(self.model, request.config)

    def signature(self, data: Prepared) -> Signature:
        request = self.request
        with lock:
            self._trial = planning.plan_training(
                self._with_states, request.feature_cols, self._preprocess, data, request.earlier
            )
        return self._trial.signature

    def check_state(self, signature: Signature) -> None:
        """Raises if a layer lacks its adapted state, and this fit will not adapt it.

        Call it once `signature` has built the model, which may have added layers.
        """
        request, model = self.request, self._last_copy
        is_trained, own = bool(request.earlier), adaptable.without_state(self.model)
        if not request.adapt:
            adaptable.report_missing_state(own, self.model, is_trained=is_trained)
        outside = [x for x in objects_within(self._preprocess) if isinstance(x, adaptable.KINDS)]
        late = [x for x in adaptable.without_state(model) if x not in self._last_adaptable]
        advice = "adapt=True cannot reach it. Call sparktf.adapt(layer, frame, columns)."
        missing = late + list(filter(adaptable.lacks_state, outside))
        adaptable.report_missing_state(missing, model, advice, is_trained)

    def to_screen_with(self, signature: Signature) -> TaskFunction | None:
        return functions.to_screen_with(self.rows.spark, signature, self._preprocess, self.request)

    def identity(self, signature: Signature, run: Run) -> dict[str, str]:
        """Gives the digests of the model and `preprocess`, which a resumed run must match.

        A digest that depends on the libraries' versions has them in its key, so it bars no upgrade.
        """
        versions, trial = " ".join(VERSIONS.values()), self._trial
        found = {"model": self._fingerprint, f"model {versions}": trial.digest + _code(self.model)}
        if self._preprocess:
            with lock, keras.device("cpu"), generators.untouched():
                result = arrays.preprocessed(signature, trial.values, self._preprocess)
            content = b"".join(each.tobytes() for each in keras.tree.flatten(result))
            digest = hashlib.sha256(content).hexdigest()
            found[f"preprocess {versions}"] = digest + _code(self._preprocess)
        return found

    def settle(self, reading: ReadingPlan, total_steps: int, seed: int) -> None:
        if self._is_function:
            self._take(self._built(self.model_for(total_steps), seed))

    def adapt(self, signature: Signature, rows: TablePass, run: Run) -> bool:
        if not (self.request.adapt and adaptable.without_state(self.model)):
            return False
        given = self.rows.spark, rows, lambda: self._snapshot.load()[0], self._preprocess
        self._states = self.adapted_states(
            run, partial(adaptation.find_states, *given, self._trial)
        )
        return True

    def job(self, plan: Plan, workspace: Workspace, run: Run) -> FitJob:
        request, seed = self.request, plan.seed
        padding.check(self.model, plan.signature, plan.targets)
        if request.earlier and self.model.optimizer:  # or it would draw the earlier fit's numbers
            seed = (seed + int(self.model.optimizer.iterations.numpy())) % (1 << 32)
        with self._snapshot.path.open("rb") as file:
            code = SealedFile.write_from(workspace.directory / "code", file)
        return FitJob(
            code=code,
            settings=settings.of_this_process(),
            adapted=self._states,
            probe=self._probe(plan.signature),
            signature=plan.signature,
            targets=plan.targets,
            reading=plan.reading,
            loop=plan.loop,
            seed=seed,
            randomness=self._randomness,
            generators=self._generators,
            exact=request.exact,
            result=workspace.directory / "trained",
        )

    def trained(self) -> TrainedModel:
        return TrainedModel(self._snapshot.own_classes)

    def _take(self, model: Any) -> None:
        refusals.check_model(model, self.request.preprocess)
        blueprint.check_compiled(model)
        objects = model, self.request.preprocess, self.callbacks, pending_gradients(model)
        with lock:
            self._snapshot = Snapshot.of(objects, "`model`, `preprocess` or `callbacks`")
        self._original = model
        self.model, self._preprocess, *_ = self._snapshot.load()

    def _built(self, function: Any, seed: int) -> Any:
        """Calls the user's `function` to build the model, on the CPU and with this seed.

        It runs in a thread of its own, since Keras keeps names and its default seed per thread.
        """

        def build() -> Any:
            with settings.in_force(chosen), keras.device("cpu"), generators.untouched():
                keras.utils.set_random_seed(seed)
                model = function(copy.deepcopy(dict(self.request.config)))
                self._generators = generators.States.of_this_process()
                return model

        with lock, ThreadPoolExecutor(1) as thread:
            chosen = settings.of_this_process()
            return thread.submit(build).result()

    def _with_states(self) -> keras.Model:
        """Gives a copy that can be called, with stand-ins for the states that are still missing."""
        model = self._last_copy = self._snapshot.load()[0]
        layers = self._last_adaptable = adaptable.without_state(model)
        adaptable.give_states(
            model, self._states or dict(enumerate(map(adaptable.stand_in, layers)))
        )
        return model

    def _probe(self, signature: Signature) -> Probe:
        """Gives the probe for the workers' copies, with the predictions of the user's own object.

        It has no predictions if that object is random, cannot predict, or lacks weights or states.
        """
        model, probe = self._original, self._trial.probe
        is_whole = not self._states and all(each.built for each in [model, *model.layers])
        if signature.unservable or signature.is_random or not is_whole:
            return probe
        device = str(model.weights[0].value.device) if model.weights else "cpu"
        with lock, keras.device(device):
            memento = Memento(model)
            try:
                return probe.of(model)
            finally:
                memento.restore()


def _code(root: object) -> str:
    """Gives a digest of the user's own functions within `root`, without their names and places."""

    def described(code: CodeType) -> Any:
        constants = [described(x) if isinstance(x, CodeType) else x for x in code.co_consts]
        plain = [sorted(map(repr, x)) if isinstance(x, frozenset) else x for x in constants]
        return code.co_code, code.co_names, plain

    found = [each for each in objects_within(root) if type(each) is FunctionType and is_users(each)]
    texts = sorted({repr(described(each.__code__)) for each in found})
    return hashlib.sha256(repr(texts).encode()).hexdigest()
