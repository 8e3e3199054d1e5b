"""Follows one attempt to its end: hears the tasks, gives them ranks, and explains a loss."""

import json
import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyspark.sql import SparkSession

from sparktf import _store_access
from sparktf._spark import compat, executors, settings
from sparktf._spark.tasks import SparkAction
from sparktf._timing import Times
from sparktf.cluster import memory, protocol
from sparktf.cluster.addresses import LOOPBACK, host_and_port
from sparktf.cluster.keys import Key
from sparktf.cluster.membership import Membership
from sparktf.cluster.posts import Receiver
from sparktf.cluster.protocol import Attempt, Event, Roster, TaskId, TaskReport
from sparktf.cluster.slot_wait import SlotWait
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.cluster.warm.spares import Spares
from sparktf.errors import SparkTFError
from sparktf.store.failures import NoTokenError, StoreError

_LOG = logging.getLogger("sparktf")
_DECOMMISSIONED = "Spark is decommissioning an executor, which does not count against max_retries."
_OUTDATED_TASK = "A task has started after the delegation tokens that it came with had expired."
_CANCELLED = re.compile(r"cancell?ed|OPERATION_CANCELED|SparkContext (was|has been) shut", re.I)
_NO_BARRIERS = re.compile(r"(?=.*barrier).*(not (support|allow|available)|unsupported)", re.I)


@dataclass(frozen=True)
class Ending:
    """Why an attempt ended before its workers were done.

    Its cause is one of `protocol.failure`'s, or "planned", "gave way" or "no barriers".
    """

    cause: str
    message: str = ""


class Watcher:
    def __init__(
        self,
        spark: SparkSession,
        attempt: Attempt,
        key: Key,
        job: SparkAction,
        wait: SlotWait,
        on_event: Callable[[Event], Any],
        warm: WarmPlan | None,
    ) -> None:
        self.has_advanced = False
        self._spares = Spares(spark, attempt.resources, warm)
        self._spark, self._attempt, self._key, self._job = spark, attempt, key, job
        self._wait, self._on_event, self._resources = wait, on_event, attempt.resources
        self._receiver = Receiver(attempt.posts, key)
        may_speculate = settings.may_be_on(spark, "spark.speculation")
        self._team = Membership(attempt.resources, may_speculate)
        self._executors: set[str] = set()  # that have been seen to exist
        self._rosters = self._renewals = 0
        self._tokens = job.tokens  # the newest that the tasks have been given
        self._is_pausing = self._is_asked = False
        self._done: set[int] = set()
        self._failures: list[Ending] = []
        self._reports: list[TaskReport] = []
        self._is_relaunch = wait.is_over
        self._expecting_since = self._failed_at = time.monotonic()
        wait.begin(time.monotonic())

    def run(self) -> Ending | None:
        """Follows the attempt, and returns why it ended early, or None if the workers are done."""
        try:
            while True:
                job_ended = self._job.wait(self._seconds_to_next_look())
                self._pass_on_tokens()
                self._read_events(job_ended)
                if self._done and len(self._done) == len(self._team.members):
                    return None
                self._note_departures()
                ending = self._reported_failure() or self._unreported_failure(job_ended)
                if ending:
                    return self._as_loss(ending) if ending.cause in ("lost", "peer") else ending
                if not self._failures and (ending := self._start_or_pause()):
                    return ending
        finally:
            self._stop()

    def results(self) -> list[bytes]:
        carried = {each.task: each.result for each in self._reports}
        return [
            carried.get(task.id) or self._key.read(self._attempt.result(rank))
            for rank, task in enumerate(self._team.members)
        ]

    def _seconds_to_next_look(self) -> float:
        """Returns the pause before the next look at the store: short while someone is waiting.

        Only tasks without a rank, and workers that ask questions, wait for the driver.
        """
        if self._rosters and not (self._is_pausing or self._is_asked):
            return Times.driver_poll
        return protocol.pause_after(self._expecting_since, Times.driver_poll / 2)

    def _stop(self) -> None:
        try:
            if not self._job.results_so_far():  # Spark ends a failed job before its other tasks
                with suppress(StoreError):
                    self._attempt.running.briefly().remove_file()
                    if self._team.tasks:
                        self._job.wait(Times.supervisor_poll + 1)
            self._reports = self._job.results_so_far()
        finally:
            self._job.cancel()
            self._spares.close()

    def _pass_on_tokens(self) -> None:
        """Writes the delegation tokens to the store for the tasks, if Spark has renewed them.

        Spark renews them well before the old ones expire, so the tasks can still fetch them.
        """
        tokens = _store_access.tokens()
        if tokens and tokens != self._tokens:
            self._renewals += 1
            self._key.write_secret(self._attempt.tokens(self._renewals), tokens)
            self._tokens = tokens

    def _read_events(self, job_ended: bool) -> None:
        began = time.monotonic()
        posts = self._receiver.collect()
        if job_ended:
            posts += [(each.task, each.events) for each in self._job.results_so_far()]
        for task, events in posts:
            for event in events:
                self._handle(task, event)
        # Nobody can be heard while the store is away, or while the user's code takes an event.
        busy_seconds = time.monotonic() - began
        self._wait.excuse(busy_seconds)
        self._team.excuse_silence(busy_seconds)
        for task, _ in posts:
            self._team.note_heard(task, time.monotonic())

    def _handle(self, task: TaskId, event: Event) -> None:
        rank, now = self._team.rank_of(task), time.monotonic()
        if event["kind"] == "waiting":
            self._team.note_waiting(task, event, now)
            self._expecting_since = now  # the others come at the same moment
        elif event["kind"] == "failed":
            if not self._failures:
                self._failed_at = now
            self._failures.append(Ending(event["cause"], f"{self._who(rank)} {event['text']}"))
        elif event["kind"] == "process":
            how = f"cold, because {event['why_cold']}" if event["why_cold"] else "warm"
            _LOG.info("%s started %s.", self._who(rank), how)
        elif event["kind"] == "pausable":
            self._team.note_pausable(now)
        elif event["kind"] == "advanced":
            self.has_advanced = True
        elif event["kind"] == "done" and rank is not None:
            self._done.add(rank)
        elif event["kind"] != "paused":
            answer = self._on_event({**event, "rank": rank})
            if "question" in event:
                file = self._attempt.answer(self._rosters, event["question"])
                self._key.write(file, json.dumps(answer).encode())
                self._is_asked, self._expecting_since = True, time.monotonic()

    def _note_departures(self) -> None:
        tasks = self._team.tasks.values()
        names = [task.place["executor"] for task in tasks if task.place["executor"]]
        present, leaving = executors.present_and_leaving(self._spark, names)
        self._executors |= present
        # A barrier stage fails with any of its tasks, and then Spark tells why.
        gone = set() if self._attempt.barrier else self._executors - present
        for task in tasks:
            task.is_gone = task.place["executor"] in gone
            task.is_leaving |= task.place["executor"] in leaving

    def _start_or_pause(self) -> Ending | None:
        """Starts workers, and pauses them when others should take over."""
        team, now = self._team, time.monotonic()
        if not team.is_idle:
            if not self._is_pausing and (team.should_grow(now) or self._should_move()):
                self._ask_to_pause()
            elif team.is_pausable:
                self._spares.tend([task.place["executor"] for task in team.members])
            return None
        if self._should_move():
            rank = next(rank for rank, task in enumerate(team.members) if task.is_leaving)
            return Ending("planned", f"{self._who(rank)} has saved its work. {_DECOMMISSIONED}")
        # After a loss the survivors should not wait for a task that has nowhere to run.
        if team.form_roster(now, compat.slot_count(self._spark) if self._is_relaunch else None):
            self._publish_roster()
            return None
        self._wait.note(len(team.candidates(now)), now)
        if self._wait.has_expired:
            self._check_store_has_room()
            raise self._too_few_error()
        return Ending("gave way") if self._wait.gives_way(now) else None

    def _should_move(self) -> bool:
        """Whether the workers should pause, to leave an executor that is being decommissioned.

        Without enough other slots, the workers stay for as long as their executors last.
        """
        if not (self._team.is_pausable and self._team.has_leaver):
            return False
        return (compat.slot_count(self._spark) or 0) >= self._resources.least_workers

    def _ask_to_pause(self) -> None:
        with suppress(StoreError):  # the workers may as well go on
            self._attempt.pause(self._rosters).briefly().write(b"")
            self._is_pausing, self._expecting_since = True, time.monotonic()

    def _publish_roster(self) -> None:
        places, resources = [task.place for task in self._team.members], self._resources
        addresses = [place["address"] for place in places] if len(places) > 1 else []
        is_on_one_machine = len({place.get("machine") for place in places}) == 1
        if addresses and resources.uses_nccl(is_on_one_machine):
            self._on_event({"kind": "gpus", "by_rank": [place["gpu"] for place in places]})
        if is_on_one_machine:
            ports = [host_and_port(each)[1] for each in addresses]
            addresses = [f"{LOOPBACK}:{port}" for port in ports]
        self._rosters += 1
        roster = Roster(self._rosters, [task.id for task in self._team.members], addresses)
        self._key.write(self._attempt.roster(roster.number), roster.packed())
        self._is_pausing, self._wait.is_over = False, True
        if resources.least_workers < resources.num_workers:
            message = "Starting %d of up to %d workers."
            _LOG.info(message, len(places), resources.num_workers, extra={"workers": len(places)})

    def _reported_failure(self) -> Ending | None:
        for cause in ("error", "port", "lost"):
            for failure in self._failures:
                if failure.cause == cause:
                    return failure
        return None

    def _unreported_failure(self, job_ended: bool) -> Ending | None:
        """Looks for a failure that no supervisor is left to report."""
        now = time.monotonic()
        ending = self._spark_failure() if job_ended else None
        if lost := set(self._team.lost_ranks(now)) - self._done:
            rank = min(lost)
            executor = self._team.members[rank].place["executor"]
            return self._lost_task(self._who(rank), executors.removal_reason(self._spark, executor))
        if ending:
            return ending
        if silent := set(self._team.silent_ranks(now)) - self._done:
            self._check_store_has_room()
            silence = f"gave no sign of life for timeout={self._resources.timeout:g} s."
            return Ending("lost", f"{self._who(min(silent))} {silence}")
        has_waited = now - self._failed_at > Times.first_cause
        return self._failures[0] if self._failures and has_waited else None

    def _spark_failure(self) -> Ending:
        try:
            self._job.result()
            if self._failures:
                return self._failures[0]
            reason = "its task ended early"
        except SparkTFError as error:
            if self._renewals and NoTokenError.advice in str(error):
                return Ending("planned", _OUTDATED_TASK)
            raise
        except Exception as error:
            lines = [line.strip() for line in str(error).splitlines() if line.strip()]
            reason = " ".join(line for line in lines[:6] if not line.startswith(("at ", "An err")))
            if _CANCELLED.search(reason):
                raise SparkTFError(f"The Spark job was cancelled: {reason}") from None
            if self._attempt.barrier and not self._team.tasks and _NO_BARRIERS.search(reason):
                return Ending("no barriers")
        # Spark names the task that failed as ResultTask(stage, partition), or "Task 1 in stage".
        named = re.search(r"ResultTask\(\d+, (\d+)\)|Task (\d+) in stage", reason)
        partition = int(named[1] or named[2]) if named else None
        partitions = [task.id.partition for task in self._team.members]
        rank = partitions.index(partition) if partition in partitions else None
        return self._lost_task(self._who(rank), reason)

    def _lost_task(self, who: str, reason: str | None) -> Ending:
        why = f": {reason}{memory.advice_after(reason)}" if reason else "."
        return Ending("lost", f"{who} was lost with its Spark task or executor{why}")

    def _as_loss(self, failure: Ending) -> Ending:
        may_start_again = self._resources.max_retries or self._team.is_pausable
        if self._team.has_leaver and may_start_again:
            return Ending("planned", f"{failure.message}\n{_DECOMMISSIONED}")
        return Ending("lost", failure.message)

    def _too_few_error(self) -> SparkTFError:
        resources = self._resources
        least, name = resources.least_workers, "min" if resources.min_workers else "num"
        return SparkTFError(
            f"{self._wait.held} of {least} workers had started after "
            f"timeout={resources.timeout:g} s. They need {least} free task slots at once: "
            f"wait for other jobs to end, lower {name}_workers or raise timeout."
        )

    def _check_store_has_room(self) -> None:
        """Raises if the store cannot take a small file.

        Workers that cannot post look like workers that are not there.
        """
        (self._attempt.directory / "room").write(b"?")

    def _who(self, rank: int | None) -> str:
        if rank is None:
            return "A worker"
        return f"Rank {rank} on {self._team.members[rank].place['host']}"
