"""What goes into a checkpoint, and how training takes it up again."""

import copy
import math
import pickle
import random
import time
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from sparktf.backends.base import Tables
from sparktf.batches.dealt_order import DealtSchedule
from sparktf.batches.order import Position, Schedule
from sparktf.batches.reader import Reader
from sparktf.cluster.worker import Worker
from sparktf.errors import SparkTFError
from sparktf.exchange.collectives import Collectives
from sparktf.model import array_groups
from sparktf.model.state_access import view_of, weights_of
from sparktf.training import checkpoint_trust, checkpoints
from sparktf.training.callbacks import Callbacks
from sparktf.training.checkpoint_writer import CheckpointWriter
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.frozen import FrozenWeights
from sparktf.training.plans import CheckpointPlan
from sparktf.training.python_state import UnsavableError
from sparktf.training.replica import Replica, assign, values_of

_BYTES_PER_VALUE = 4


@dataclass
class Cursor:
    epoch: int = 0  # how many are done
    step: int = 0  # how many of the next epoch's are
    stopped: bool = False


class Recovery:
    def __init__(
        self,
        plan: CheckpointPlan,
        replica: Replica,
        reader: Reader,
        callbacks: Callbacks,
        collectives: Collectives,
        worker: Worker,
        tables: Tables,
    ) -> None:
        self._tables = tables
        self._plan, self._replica, self._reader = plan, replica, reader
        self._callbacks, self._collectives, self._worker = callbacks, collectives, worker
        size = sum(math.prod(each.shape) for each in replica.variables) * _BYTES_PER_VALUE
        self._frozen = FrozenWeights(weights_of(replica.model))
        self._writer = CheckpointWriter(plan, size, self._frozen, worker.announce_advance)

    def is_due(self) -> bool:
        """Tells whether to take a checkpoint now. Only rank 0 knows.

        A request to pause makes one due at once, unless the store is failing.
        """
        writer, is_asked = self._writer, self._worker.is_asked_to_pause
        if is_asked and not writer.is_failing:
            return True
        return (self._plan.wanted or is_asked) and writer.is_due()

    def is_due_after_epoch(self, last: bool) -> bool:
        if self._plan.every_epoch or (last and self._plan.kept):
            return True
        return not last and (self.is_due() or (self._plan.wanted and self._writer.is_free()))

    def save(self, cursor: Cursor, last: bool = False) -> bool:
        """Takes a checkpoint, and returns whether the workers should now pause.

        It changes nothing, so the result does not depend on when checkpoints fall.
        """
        is_first, writer = self._collectives.rank == 0, self._writer
        is_asked = is_first and self._worker.is_asked_to_pause and not last
        writer.wait()
        began = time.monotonic()
        if checkpoint := self._take(cursor):
            writer.start(checkpoint, began, patient=last)
        if last or is_asked or self._plan.every_epoch:  # BackupAndRestore promises each of its own
            writer.wait()
        if last and is_first:
            checkpoints.keep_only_latest(self._plan.directory)
        return self._collectives.any(is_asked and not writer.is_failing)

    def finish(self) -> None:
        self._writer.wait()

    def _take(self, cursor: Cursor) -> Checkpoint | None:
        """Collects a checkpoint from all workers. Rank 0 gets it, and the others None.

        The checkpoint shares nothing with what the next steps will change.
        """
        replica = self._replica
        own = {"metrics": replica.metric_terms(), "statistics": values_of(replica.statistics)}
        ranks = self._collectives.gather_objects((own, replica.rows_seen))
        if self._collectives.rank != 0 or self._writer.has_given_up:
            return None
        frozen = self._frozen.unchanged()
        state = asdict(cursor) | {
            "frozen": frozen,
            "schedule": asdict(self._reader.schedule),
            "position": asdict(self._reader.position),
            "rows_seen": [rows for _, rows in ranks],
            "history": self._callbacks.history,
        }
        arrays = {
            "weights": self._copies_of(self._frozen.besides(frozen)),
            "optimizers": self._copies_of(replica.optimizer_state),
            "rank-0/seeds": values_of(replica.seeds),
            "others": values_of(replica.others),
            "packed": [replica.packed.pack()] if replica.packed else [],
            # Were the rows to catch up now, their last bits would depend on when checkpoints fall.
            "backlog": self._tables.backlog(),
        }
        for rank, (variables, _) in enumerate(ranks):
            arrays |= {f"rank-{rank}/{kind}": values for kind, values in variables.items()}
        checkpoint = Checkpoint(state, arrays)
        checkpoint.values["random"] = random.getstate(), np.random.get_state()
        try:
            self._callbacks.add_state(checkpoint)
        except UnsavableError as lacking:
            self._writer.give_up(
                f"A checkpoint cannot hold {lacking}, so no more are written, and a lost worker "
                "repeats the steps since the last. Make layers, variables and optimizers in "
                "__init__ or on_train_begin, and keep a number in place of an iterator."
            )
            return None
        checkpoint.values = copy.deepcopy(checkpoint.values)
        checkpoint_trust.sign(checkpoint, self._worker.key)
        return checkpoint

    def _copies_of(self, variables: list[Any]) -> list[Any]:
        return [array_groups.copy_of(view_of(each), self._worker.scratch) for each in variables]

    def find(self) -> Checkpoint | None:
        """Reads the latest checkpoint, if any. Rank 0 chooses, so that all take the same."""
        is_first, directory = self._collectives.rank == 0, self._plan.directory
        if is_first:
            directory.remove_partial_files()
        latest = checkpoints.read_latest(directory, self._worker.scratch) if is_first else None
        name = self._collectives.gather_objects(latest and latest[0])[0]
        if name is None:
            return None
        file = directory / name
        checkpoint = latest[1] if latest else checkpoints.read(file, self._worker.scratch)
        checkpoint_trust.check(checkpoint, file, self._plan, self._worker.key)
        return checkpoint

    def restore(self, checkpoint: Checkpoint) -> None:
        state, replica = checkpoint.state, self._replica
        frozen = state.get("frozen", {})
        _assign(self._frozen.besides(frozen), checkpoint.arrays["weights"])
        self._frozen.restore(self._plan.directory, frozen)
        _assign(replica.optimizer_state, checkpoint.arrays["optimizers"])
        if "others" in checkpoint.arrays:  # formats 1 and 2 lack them
            _assign(replica.others, checkpoint.arrays["others"])
        if backlog := checkpoint.arrays.get("backlog"):
            self._tables.take_backlog(backlog)
        if replica.packed and checkpoint.arrays.get("packed"):
            replica.packed.unpack(checkpoint.arrays["packed"][0])
        rows_seen, own_rank = state["rows_seen"], self._collectives.rank
        ranks = range(len(rows_seen))
        metrics = [checkpoint.arrays[f"rank-{rank}/metrics"] for rank in ranks]
        _check_shapes(replica.metric_state, metrics[0])
        replica.take_metric_terms(metrics)
        statistics = [checkpoint.arrays[f"rank-{rank}/statistics"] for rank in ranks]
        if len(ranks) == self._collectives.size:
            _assign(replica.statistics, statistics[own_rank])
            replica.rows_seen = rows_seen[own_rank]
        else:
            _assign(replica.statistics, _averaged(statistics, rows_seen))
        seeds = checkpoint.arrays["rank-0/seeds"]
        _assign(replica.seeds[: len(seeds)], seeds)  # formats 1 and 2 lack those of tf.random
        self._reader.seek(*_place_in_rows(state["schedule"], state["position"]))
        self._callbacks.restore(checkpoint)
        randomness = checkpoint.values.get("random") or pickle.loads(checkpoint.pickles["random"])
        python_state, numpy_state = randomness
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def _averaged(ranks: list[list[np.ndarray]], rows_seen: list[int]) -> list[np.ndarray]:
    if not any(rows_seen):
        return ranks[0]
    return [np.average(each, axis=0, weights=rows_seen) for each in zip(*ranks, strict=True)]


def _place_in_rows(schedule: Any, position: Any) -> tuple[Schedule, Position]:
    legs = tuple((workers, steps) for workers, steps in position["legs"])
    if not legs:
        return Schedule(**schedule), Position(position["passes"], position.get("steps", 0))
    done = sum(steps for _, steps in legs)
    return DealtSchedule(**schedule), Position(position["passes"], done, legs)


def _assign(variables: list[Any], values: list[np.ndarray]) -> None:
    _check_shapes(variables, values)
    assign(variables, values)


def _check_shapes(variables: list[Any], values: list[np.ndarray]) -> None:
    if [tuple(each.shape) for each in variables] != [each.shape for each in values]:
        raise SparkTFError(
            "The checkpoint's variables do not fit this model, its optimizer or its metrics. "
            "Resume with the model that the run began with, or choose another run_id."
        )
