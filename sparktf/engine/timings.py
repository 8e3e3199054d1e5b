"""Says where a fit's time went, and which one change would shorten it most."""

import logging
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparktf.cluster.protocol import Event
from sparktf.training.stopwatch import PARTS

_LOG = logging.getLogger("sparktf")
_WORTH_A_LINE_SECONDS = 60
# Neither more workers nor fewer rows shorten these: calling a step, and updating a weight.
_STEP_SECONDS, _UPDATE_SECONDS = 0.4e-3, 2e-9
_SMALLEST_EXCHANGE_SECONDS = 0.5e-3
_SAVABLE = 0.75  # how much of a part's time a change that is aimed at it can save
_WORTHWHILE = 0.1  # of the fit's time
_UNEVEN = 0.25  # of the slowest worker's own work


@dataclass(frozen=True)
class TimeBreakdown:
    """Where a fit's time went, with the other figures that the advice is based on."""

    seconds: Mapping[str, float]  # `KerasModel.timings`
    workers: int
    batch_size: int
    steps: int
    updated_values: int  # of the weights that each step rewrites
    slowest: str = ""
    excess: float = 0  # the seconds for which that worker has held up the others
    slots: int | None = None  # the most workers that the cluster can take, if Spark says

    @classmethod
    def of(
        cls, starts: Sequence[Event], batch_size: int, staging: float, running: float, finish: float
    ) -> "TimeBreakdown":
        """Adds up the times of a fit.

        `starts` has the last report of each start of the workers, all within `running`.
        """
        split = {part: sum(each["times"]["split"][part] for each in starts) for part in PARTS}
        startup = max(running - sum(split.values()), 0)
        excess = Counter[str]()
        for each in starts:
            excess[each["times"]["slowest"]] += each["times"]["excess"]
        longest = max(starts, key=lambda each: each["seconds"])
        return cls(
            {"staging": staging, "startup": startup, **split, "finish": finish},
            longest["workers"],
            batch_size,
            sum(each["taken"] for each in starts),
            longest["updated_values"],
            *excess.most_common(1)[0],
        )

    def report(self, verbose: bool, title: str = "") -> None:
        """Logs the split. A long fit also gets advice, and a verbose one prints both."""
        total = sum(self.seconds.values())
        ranked = sorted(self.seconds.items(), key=lambda each: -each[1])
        parts = [f"{name} {x / total:.0%}" for name, x in ranked if x >= 0.01 * total]
        line = f"{title and f'[{title}] '}The fit took {total:.0f} s: {', '.join(parts)}."
        if total > _WORTH_A_LINE_SECONDS:
            line += f" {self.advice()}"
            if verbose:
                print(line + "\n", end="", file=sys.stderr, flush=True)
        _LOG.info("%s", line, extra={"timings": self.seconds})

    def advice(self) -> str:
        savings = self._savings()
        best = max(savings, key=savings.__getitem__)
        if savings[best] < _WORTHWHILE * sum(self.seconds.values()):
            best = "No one change would save much."
        return best if self._slow_worker_note in best else f"{best} {self._slow_worker_note}"

    @property
    def _slow_worker_note(self) -> str:
        work = self.seconds["input"] + self.seconds["compute"]
        if self.excess <= max(_UNEVEN * work, _WORTHWHILE * sum(self.seconds.values())):
            return ""
        return f"{self.slowest} held the others up for {self.excess:.0f} s."

    def _more_workers(self) -> tuple[int, str]:
        """Returns a larger number of workers, and the words that advise it."""
        double, slots = 2 * self.workers, self.slots
        if slots is not None and slots <= self.workers:
            return double, f"A larger cluster would help most: try num_workers={double} on one."
        more = min(double, slots or double)
        return more, f"More workers would help most: try num_workers={more}."

    def _savings(self) -> dict[str, float]:
        """Returns the seconds that each change would save, by the words that advise it."""
        seconds, workers = self.seconds, self.workers
        exchange, reading = seconds["exchange"], seconds["input"]
        of_steps = self.steps * (_STEP_SECONDS + _UPDATE_SECONDS * self.updated_values)
        fixed = min(of_steps, seconds["compute"])
        divided = seconds["compute"] - fixed + seconds["validation"]
        new_exchange = self.steps * _SMALLEST_EXCHANGE_SECONDS if workers == 1 else 0
        larger_batch = _SAVABLE * (exchange + fixed)
        one_worker = exchange - (workers - 1) * (divided + reading) if workers > 1 else 0
        more, more_workers = self._more_workers()
        savings = {
            more_workers: (divided - self.excess) * (1 - workers / more) - new_exchange,
            "Cheaper input would help most: use fewer or smaller columns, or raise "
            "spark.sparktf.cacheSize.": _SAVABLE * reading,
            "Cheaper input would help most: cache the DataFrame, or write it once and use "
            "fit_on_parquet.": _SAVABLE * seconds["staging"],
            "Cheaper callbacks would help most.": _SAVABLE * seconds["callbacks"],
        }
        # Unlike a larger batch, fewer workers leave the model as it is.
        if one_worker > larger_batch / 2:
            savings["Fewer workers would help most: try num_workers=1."] = one_worker
        else:
            advice = f"A larger batch would help most: try batch_size={4 * self.batch_size}."
            savings[advice] = larger_batch
        if self._slow_worker_note:
            savings[f"{self._slow_worker_note} Look for other load there."] = self.excess
        return savings
