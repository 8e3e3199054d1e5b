"""Makes the job that evaluates a model on PyTorch."""

from sparktf.backends.torch.driver import functions, refusals
from sparktf.backends.torch.saved import network_files
from sparktf.backends.torch.saved.trained_model import TrainedModel
from sparktf.backends.torch.scoring.task_function import TaskFunction
from sparktf.backends.torch.step import padding
from sparktf.backends.torch.worker import startup
from sparktf.backends.torch.worker.jobs import EvaluateJob
from sparktf.batches.reader import ReadingPlan
from sparktf.engine import evaluation
from sparktf.engine.request import Request
from sparktf.engine.rows import Rows
from sparktf.model.saved import files
from sparktf.model.signature import Signature
from sparktf.model.signature.targets import Targets
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile


class Evaluator(evaluation.Evaluator):
    variables = startup.VARIABLES

    def __init__(self, trained: TrainedModel, signature: Signature, request: Request) -> None:
        self._trained, self._network, self.signature = trained, trained.network(), signature
        self.preload = startup.preload_for(request.resources.use_gpu)
        evaluation.check_compiled(self._network.model)
        refusals.check_model(self._network.model, None, ("evaluate", "make_test_function"))

    def to_screen_with(self, rows: Rows, request: Request) -> TaskFunction | None:
        preprocess = self._network.preprocess
        return functions.to_screen_with(rows.spark, self.signature, preprocess, request)

    def job(self, targets: Targets, reading: ReadingPlan, file: Location) -> EvaluateJob:
        trained = self._trained
        padding.check(self._network.model, self.signature, targets)
        with (trained.directory / files.TORCH_MODEL / network_files.OBJECTS).open("rb") as objects:
            code = SealedFile.write_from(file, objects)
        return EvaluateJob(code, trained.notes.settings, self.signature, targets, reading)


evaluator_of = Evaluator
