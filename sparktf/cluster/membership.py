"""Which of an attempt's tasks get ranks, and when. It is told the time, and does no I/O."""

from collections import Counter
from dataclasses import dataclass

from sparktf._timing import Times
from sparktf.cluster.protocol import Event, Resources, TaskId

# Before they pause to grow, workers have worked this many times as long as they took to start.
_WORK_PER_START = 2


@dataclass
class Task:
    id: TaskId
    place: Event  # as it introduced itself
    arrived: float
    heard: float
    is_waiting: bool = True
    is_leaving: bool = False  # Spark is decommissioning its executor
    is_gone: bool = False  # with its executor


class Membership:
    def __init__(self, resources: Resources, may_speculate: bool) -> None:
        self.tasks: dict[TaskId, Task] = {}
        self.members: list[Task] = []  # of the latest roster, by rank
        self._resources, self._may_speculate = resources, may_speculate
        self._last_tries: Counter[int] = Counter()  # by partition
        self._formed = 0.0
        self._pausable_since: float | None = None

    def note_waiting(self, task: TaskId, place: Event, now: float) -> None:
        known = self.tasks.setdefault(task, Task(task, place, now, now))
        known.place, known.is_waiting = place, True
        self._last_tries[task.partition] = max(self._last_tries[task.partition], task.try_number)

    def note_heard(self, task: TaskId, now: float) -> None:
        if task in self.tasks:
            self.tasks[task].heard = now

    def note_pausable(self, now: float) -> None:
        self._pausable_since = now

    def excuse_silence(self, seconds: float) -> None:
        for task in self.tasks.values():
            task.heard += seconds

    def rank_of(self, task: TaskId) -> int | None:
        return next((rank for rank, each in enumerate(self.members) if each.id == task), None)

    @property
    def is_pausable(self) -> bool:
        return self._pausable_since is not None

    @property
    def is_idle(self) -> bool:
        """Whether no worker is running: before the first roster, and once all have paused."""
        return all(task.is_waiting for task in self.members)

    @property
    def has_leaver(self) -> bool:
        return any(task.is_leaving for task in self.members)

    def candidates(self, now: float) -> list[Task]:
        """The members and other live tasks, with no two tries of one partition."""
        chosen = {task.id.partition: task for task in self.members}
        for _, task in sorted(self.tasks.items()):
            is_live = now - task.heard <= Times.post_heard and not self._is_lost(task, now)
            if is_live and len(chosen) < self._resources.num_workers:
                chosen.setdefault(task.id.partition, task)
        return list(chosen.values())

    def form_roster(self, now: float, slots: int | None = None) -> bool:
        """Gives out ranks, if it is time to. No task beyond the cluster's `slots` is waited for."""
        chosen, resources = self.candidates(now), self._resources
        if not self.is_idle or len(chosen) < resources.least_workers:
            return False
        is_complete = len(chosen) >= min(resources.num_workers, slots or resources.num_workers)
        has_settled = now - max(task.arrived for task in chosen) >= resources.settle_seconds
        if not (self.members or is_complete or has_settled):
            return False
        self.members, self._formed, self._pausable_since = chosen, now, None
        for task in chosen:
            task.is_waiting = False
        return True

    def should_grow(self, now: float) -> bool:
        if self._pausable_since is None:
            return False
        start_seconds = self._pausable_since - self._formed
        has_worked = now - self._pausable_since >= _WORK_PER_START * start_seconds
        newcomers = self.candidates(now)[len(self.members) :]
        return has_worked and any(now - task.arrived >= Times.growth_delay for task in newcomers)

    def lost_ranks(self, now: float) -> list[int]:
        return [rank for rank, task in enumerate(self.members) if self._is_lost(task, now)]

    def silent_ranks(self, now: float) -> list[int]:
        # The margin also lets a supervisor report its frozen worker first.
        allowed = self._resources.timeout + Times.post_heard
        return [rank for rank, task in enumerate(self.members) if now - task.heard > allowed]

    def _is_lost(self, task: Task, now: float) -> bool:
        """Whether the task's executor is gone, or a later try has taken the task's place.

        Spark also tries a partition again to speculate. If it may, the task must be silent too.
        """
        has_successor = self._last_tries[task.id.partition] > task.id.try_number
        is_silent = now - task.heard > Times.post_heard
        return task.is_gone or (has_successor and (is_silent or not self._may_speculate))
