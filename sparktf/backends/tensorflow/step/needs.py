"""Works out what a step needs in order to be exact, before it is traced for a worker."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras

from sparktf.backends.tensorflow.coupling.judging import VariesWithRowsError, Verdict, judge
from sparktf.backends.tensorflow.coupling.recording import Preparation, Recording
from sparktf.backends.tensorflow.coupling.row_flow import PRIMES
from sparktf.backends.tensorflow.isolation import in_own_thread
from sparktf.backends.tensorflow.patches.parts import PREPROCESS, PREPROCESSOR
from sparktf.backends.tensorflow.patches.replacing import with_autograph
from sparktf.backends.tensorflow.proof import steps
from sparktf.backends.tensorflow.signature import preprocessor, tensors
from sparktf.backends.tensorflow.signature.batch_specs import BatchSpecs
from sparktf.backends.tensorflow.step import padding, padding_trials
from sparktf.backends.tensorflow.step.global_batch import Needs
from sparktf.backends.tensorflow.step.whole_batch import PartKeys
from sparktf.model import tasks
from sparktf.model.libraries import is_legacy
from sparktf.training.undividable import UndividableError

# A factor for the number of rows, and a length for the axes that vary. A model may need longer or
# shorter sequences, or rows that it can cut into equal groups.
_TRIES = (1, 32), (1, 6), (1, 256), (384, 32)


@dataclass(frozen=True)
class Examination:
    """Examines one step of a model for its `Needs`, and leaves the model as it was."""

    model: keras.Model
    preprocess: tensors.Preprocess | None
    batches: BatchSpecs
    training: bool
    exact: bool
    is_divided: bool  # whether the fit may come to have several workers

    def needs(self, padded_sample: Callable[[], Any] | None) -> Needs:
        """Returns what the step needs to be exact, and raises if it must be divided but cannot.

        `padded_sample` gives what the step gets for a few rows, if its labels are padded.
        """
        keys = PartKeys([self.model, self.preprocess])
        if not (self.is_divided or padded_sample):
            return Needs(keys)
        if self.model.run_eagerly and self.is_divided and self.exact:
            raise UndividableError.because(
                "With run_eagerly, a step may run other code each time, so no trace can show that "
                "it keeps rows apart",
                advice="compile the model without run_eagerly",
            )
        verdict_for = self._judging(keys)
        verdict, treatments = verdict_for(()), {}
        if padded_sample:
            trial = padding_trials.Trial(self.model, self.training, padded_sample())
            treatments = trial.treatments(
                lambda kind: bool(verdict.obstacle) or kind in verdict.coupled
            )
            joined = [kind for kind, each in treatments.items() if each is padding.AS_ONE_ROW]
            verdict = verdict_for(joined) if joined else verdict
        if verdict.obstacle and self.is_divided and self.exact:
            raise UndividableError.because(f"The model's {self._step} {verdict.obstacle}")
        names = list(dict.fromkeys(verdict.coupled.values()))
        return Needs(
            keys,
            verdict.gatherings,
            names,
            verdict.replicated,
            verdict.shared_tables,
            verdict.sums,
            treatments,
        )

    @property
    def _step(self) -> str:
        return "train_step" if self.training else "test_step"

    def _judging(self, keys: PartKeys) -> Callable[[Any], Verdict]:
        """Records the step, and returns a function that gives the verdict on it.

        That function takes the kinds of parts that are to get the whole batch anyway.
        """
        failures = []
        for factor, length in _TRIES:
            try:
                one, other = (self._record(keys, factor * rows, length) for rows in PRIMES)
            except Exception as error:
                failures.append(f"{type(error).__name__}: {steps.last_words(error)}")
            else:
                return partial(self._verdict, (one, other))
        return lambda _: Verdict(
            obstacle=f"cannot be traced for any number of rows ({failures[0]})"
        )

    def _verdict(self, recordings: tuple[Recording, Recording], forced: list[Hashable]) -> Verdict:
        try:
            return judge(recordings, self.exact, forced)
        except VariesWithRowsError:
            return Verdict(obstacle="has other operations for another number of rows")

    def _record(self, keys: PartKeys, rows: int, length: int) -> Recording:
        recording, specs = Recording(self.model, keys, rows, length), self.batches.specs
        preprocessing: list[Preparation] = []
        if self.preprocess:
            mode = {"training": self.training} if tensors.takes_training(self.preprocess) else {}
            function = with_autograph(partial(self.preprocess, **mode))
            preprocessing.append((PREPROCESS, function, specs["preprocess"]))
        if tasks.has_preprocessor(self.model):
            function = with_autograph(preprocessor.function_of(self.model))
            preprocessing.append((PREPROCESSOR, function, specs[f"raw {self._step}"]))

        def trace() -> None:
            with steps.leaving_no_trace(self.model, self.preprocess):
                recording.trace(self.training, specs[self._step], preprocessing)

        in_own_thread(trace, is_legacy(self.model))
        return recording
