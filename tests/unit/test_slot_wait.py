"""Launches that each hold a part of the slots, on a clock of the test's own."""

import random
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparktf.cluster.protocol import Resources
from sparktf.cluster.slot_wait import Queue, SlotWait


@dataclass
class Launch:
    wait: SlotWait
    away_since: int | None = None


@dataclass
class Slot:
    owner: Launch | None
    ready_at: int = 0

    def is_released(self, now, release):
        """An executor that is still starting when its owner leaves has its idle time to come."""
        if self.owner is None or self.owner.away_since is None:
            return False
        return now >= max(self.ready_at, self.owner.away_since) + release


def seconds_to_first_start(holdings, need, release, seed, one_process, executor_start=0):
    """There are no slots but those held. None if a launch gives up first."""
    shared, launches, slots = Queue(), [], []
    for number, held in enumerate(holdings):
        queue = shared if one_process else Queue()
        wait = SlotWait(queue, Resources(need), release, random.Random(f"{seed} {number}"))
        queue.join(wait)
        wait.begin(0)
        launches.append(Launch(wait))
        slots += [Slot(launches[-1]) for _ in range(held)]
    for now in range(2000):
        for slot in slots:
            if slot.is_released(now, 0 if one_process else release):
                slot.owner = None
        for each in launches:
            if each.away_since is not None and each.wait.may_return(now):
                each.away_since = None
                each.wait.begin(now)
            if each.away_since is not None:
                continue
            free = [slot for slot in slots if slot.owner is None]
            if free:  # one at a time, so that rivals can share them out
                free[0].owner, free[0].ready_at = each, now + executor_start
            held = sum(slot.owner is each and slot.ready_at <= now for slot in slots)
            if held == need:
                return now
            each.wait.note(held, now)
            if each.wait.has_expired:
                return None
            if each.wait.gives_way(now):
                each.away_since = now
    raise AssertionError("the launches neither started nor gave up")


@given(st.lists(st.integers(1, 3), min_size=2, max_size=5), st.integers(0, 1000))
def test_in_one_process_the_oldest_gets_the_slots_within_seconds(holdings, seed):
    need = max(holdings) + 1
    assert seconds_to_first_start(holdings, need, 60, seed, one_process=True) < 10


@pytest.mark.parametrize("executor_start", [0, 20])
@pytest.mark.parametrize("holdings", [[1, 1], [2, 2], [1, 3]])
def test_of_two_applications_one_starts(holdings, executor_start):
    for seed in range(200):
        assert seconds_to_first_start(holdings, sum(holdings), 60, seed, False, executor_start)


def test_a_launch_that_the_cluster_cannot_serve_gives_up():
    assert seconds_to_first_start([1], 2, 60, 0, one_process=False) is None


def test_the_wait_behind_a_launch_of_this_process_has_no_limit():
    queue = Queue()
    working, waiting = (SlotWait(queue, Resources(2, timeout=10), 0) for _ in range(2))
    for each in (working, waiting):
        queue.join(each)
    working.is_over = True
    waiting.begin(0)
    waiting.note(1, 1)
    waiting.note(1, 1000)
    assert not waiting.has_expired and not waiting.gives_way(1000)
    queue.leave(working)
    waiting.note(1, 1011)
    assert waiting.has_expired
