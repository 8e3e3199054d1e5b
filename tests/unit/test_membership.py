"""The rules by which tasks get ranks, on a clock of the test's own."""

from collections import Counter

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf._timing import Times
from sparktf.batches.order import Position, Schedule
from sparktf.cluster.membership import Membership
from sparktf.cluster.protocol import Resources, TaskId
from sparktf.cluster.retries import Retries
from tests.support.fake_workers import on_fake_workers

SIZES = st.tuples(st.integers(1, 5), st.integers(1, 5)).map(sorted)
HAPPENINGS = st.lists(
    st.tuples(st.sampled_from(["come", "come", "go", "speculate", "wait"]), st.integers(0, 4)),
    max_size=30,
)


class Cluster:
    """Plays Spark and the watcher. A loss ends the attempt, and the live tasks come again."""

    def __init__(self, least, most):
        self.resources = Resources(most, min_workers=least)
        self.now, self.live = 0.0, set()
        self._new_attempt()

    def _new_attempt(self):
        partitions = {task.partition for task in self.live}
        self.team, self.tries, self.live = Membership(self.resources, True), Counter(), set()
        for partition in partitions:
            self._start_task(partition)

    def _start_task(self, partition):
        task = TaskId(partition, self.tries[partition])
        self.tries[partition] += 1
        self.live.add(task)
        self.team.note_waiting(task, {}, self.now)

    def happen(self, what, number):
        partition = number % self.resources.num_workers
        running = sorted(task for task in self.live if task.partition == partition)
        if (what == "come" and not running) or (what == "speculate" and running):
            self._start_task(partition)
        elif what == "go" and running:
            self.live.remove(running[0])
            self.team.tasks[running[0]].is_gone = True
        elif what == "wait":
            self.now += 3 * number

    def steer(self):
        """Returns "lost", "paused" or None, for the workers that were running."""
        team, ending = self.team, None
        for task in self.live:
            team.note_heard(task, self.now)
        if team.lost_ranks(self.now):
            self._new_attempt()
            team, ending = self.team, "lost"
        elif team.should_grow(self.now):
            for task in team.members:
                team.note_waiting(task.id, {}, self.now)
            ending = "paused"
        if team.form_roster(self.now):
            team.note_pausable(self.now)
        return ending

    @property
    def members(self):
        return [task.id for task in self.team.members]


@given(SIZES, HAPPENINGS)
def test_ranks_go_to_enough_live_tasks_and_never_to_two_tries_of_one(sizes, happenings):
    least, most = sizes
    cluster = Cluster(least, most)
    for each in happenings:
        before = cluster.members
        cluster.happen(*each)
        has_lost_member = not set(before) <= cluster.live
        ending = cluster.steer()
        members = cluster.members
        assert not members or least <= len(members) <= most
        assert set(members) <= cluster.live
        assert len({task.partition for task in members}) == len(members)
        assert (ending == "lost") == has_lost_member
        if ending == "paused":
            assert members[: len(before)] == before and len(members) > len(before)
        elif before and not ending:
            assert members == before


@given(SIZES, HAPPENINGS)
def test_a_calm_cluster_ends_with_all_its_slots_at_work(sizes, happenings):
    cluster = Cluster(*sizes)
    for each in [*happenings, *[("wait", 4)] * 3]:
        cluster.happen(*each)
        cluster.steer()
    slots = len({task.partition for task in cluster.live})
    assert len(cluster.members) == (slots if slots >= sizes[0] else 0)


def one_step(schedule, position, weight, collectives):
    """A step whose result depends on the order of the batches."""
    window = next(schedule.windows(position, collectives.rank, collectives.size))
    rows = window.rows[: window.sizes[0]]
    (total,) = collectives.sum_arrays([np.sum(np.sin(rows) - weight)])
    return weight + 0.5 * total / window.totals[0], rows.tolist()


@settings(max_examples=25)
@given(SIZES, HAPPENINGS, st.sampled_from([None, 2]), st.integers(1, 4))
def test_workers_that_come_and_go_use_each_row_once_and_end_as_one_would(
    sizes, happenings, block_rows, checkpoint_every
):
    schedule = Schedule(23, 4, seed=1, shuffle=True, window_rows=8, block_rows=block_rows)

    def advanced(state, workers):
        position, weight, used = state
        found = on_fake_workers(workers, lambda each: one_step(schedule, position, weight, each))
        rows = [row for _, own in found for row in own]
        return schedule.advance(position, 1, workers), found[0][0], used + rows

    alone = saved = state = Position(), 0.0, []
    while alone[0].passes < 2:
        alone = advanced(alone, 1)
    cluster = Cluster(*sizes)
    coming = iter([*happenings, *[("come", each) for each in range(5)]])
    while state[0].passes < 2:
        cluster.happen(*next(coming, ("wait", 1)))
        ending = cluster.steer()
        if ending == "lost":
            state = saved
        elif ending == "paused" or state[0].steps % checkpoint_every == 0:
            saved = state
        if cluster.members:
            state = advanced(state, len(cluster.members))
    assert sorted(state[2][:23]) == sorted(state[2][23:]) == list(range(23))
    assert state[2] == alone[2]
    assert abs(state[1] - alone[1]) < 1e-12


def one_of_two(may_speculate=False):
    team = Membership(Resources(2, min_workers=1), may_speculate)
    team.note_waiting(TaskId(0, 0), {}, 0)
    return team


def test_one_more_task_is_waited_for_briefly_and_only_if_it_has_a_slot():
    assert not one_of_two().form_roster(1)
    assert one_of_two().form_roster(1, slots=1)
    assert one_of_two().form_roster(3)


def test_workers_that_were_slow_to_start_work_for_longer_before_they_grow():
    team = one_of_two()
    team.form_roster(3)
    team.note_waiting(TaskId(1, 0), {}, 4)
    team.note_heard(TaskId(1, 0), 62)
    assert not team.should_grow(4 + Times.growth_delay), "it has not said that it can pause"
    team.note_pausable(23)
    assert not team.should_grow(62)
    assert team.should_grow(63)
    assert not team.should_grow(63 + Times.post_heard), "the newcomer has fallen silent"


def test_a_second_try_means_a_loss_unless_spark_speculates_and_the_first_is_heard():
    for may_speculate in (False, True):
        team = one_of_two(may_speculate)
        team.form_roster(3)
        team.note_waiting(TaskId(0, 1), {}, 4)
        assert team.lost_ranks(4) == ([] if may_speculate else [0])
        assert team.lost_ranks(1 + Times.post_heard) == [0]


@given(st.integers(0, 3), st.lists(st.sampled_from(["lost", "planned", "advance"]), max_size=12))
def test_only_losses_in_a_row_use_up_the_retries(most, happenings):
    retries, in_a_row = Retries(Resources(max_retries=most)), 0
    for each in happenings:
        if each == "advance":
            retries.note_advance()
            in_a_row = 0
        else:
            in_a_row += each == "lost"
            assert retries.take(each) == (each == "planned" or in_a_row <= most)
    assert not retries.take("error")
