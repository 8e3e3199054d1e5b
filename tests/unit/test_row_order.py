"""Which rows go to which worker at which step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.batches.order import Position, Schedule
from sparktf.batches.split import Split

schedules = st.builds(
    Schedule,
    rows=st.integers(1, 300),
    batch_size=st.integers(1, 40),
    seed=st.integers(0, 5),
    shuffle=st.booleans(),
    window_rows=st.integers(1, 100),
    block_rows=st.none() | st.integers(1, 50),
)
workers = st.integers(1, 6)


def batches(schedule, count, position=None):
    """For each step to the end of the pass, each worker's rows."""
    by_rank = []
    for rank in range(count):
        windows = list(schedule.windows(position or Position(), rank, count))
        shares = [np.split(each.rows, np.cumsum(each.sizes)[:-1]) for each in windows]
        by_rank.append([share.tolist() for window in shares for share in window])
    steps = list(zip(*by_rank, strict=True))
    assert [sum(map(len, step)) for step in steps] == [n for each in windows for n in each.totals]
    return steps


def flat(steps):
    return [row for step in steps for share in step for row in share]


@given(schedules, workers)
def test_a_pass_has_every_row_once_in_full_batches_of_even_shares(schedule, count):
    steps = batches(schedule, count)
    assert sorted(flat(steps)) == list(range(schedule.rows))
    assert all(sum(map(len, step)) == schedule.batch_size for step in steps[:-1])
    assert all(step[0] and np.ptp([len(share) for share in step]) <= 1 for step in steps)


@given(schedules.filter(lambda schedule: schedule.block_rows is None), workers)
def test_sliced_batches_do_not_depend_on_the_workers(schedule, count):
    order = flat(batches(schedule, count))
    assert order == flat(batches(schedule, 1))
    assert schedule.shuffle or order == list(range(schedule.rows))


@given(schedules, workers, st.data())
def test_resuming_repeats_the_rest_of_the_pass(schedule, count, data):
    done = data.draw(st.integers(0, schedule.steps - 1))
    position = schedule.advance(Position(), done, count)
    assert batches(schedule, count, position) == batches(schedule, count)[done:]


@given(schedules, st.data())
def test_changing_workers_within_a_pass_keeps_every_row_once(schedule, data):
    position, seen = Position(), []
    while not position.passes:
        count = data.draw(workers)
        steps = data.draw(st.integers(1, schedule.steps - position.steps))
        seen += flat(batches(schedule, count, position)[:steps])
        position = schedule.advance(position, steps, count)
    assert sorted(seen) == list(range(schedule.rows))


@pytest.mark.parametrize("block_rows", [None, 16])
def test_sorted_rows_are_mixed_anew_in_each_pass(block_rows):
    schedule = Schedule(20_000, 100, 0, True, 1024, block_rows)
    first, second = (np.array(flat(batches(schedule, 2, Position(n)))) for n in (0, 1))
    assert (first != second).mean() > 0.99
    upper_half = (first.reshape(-1, 100) >= 10_000).mean(axis=1)
    assert upper_half.std() < 0.08  # 0.05 for a perfect shuffle, 0.5 for none


@given(st.integers(2, 500), st.integers(0, 5), st.data())
def test_a_split_puts_each_row_on_one_side(rows, seed, data):
    split = Split(rows, data.draw(st.integers(1, rows - 1)), seed)
    training = split.training_rows(np.arange(rows - split.held_out))
    validation = split.validation_rows(np.arange(split.held_out))
    assert sorted([*training, *validation]) == list(range(rows))
    assert (np.diff(training) > 0).all()


def test_a_split_follows_its_seed_and_is_never_empty():
    one, other = (Split.of(1000, 0.1, seed).validation_rows(np.arange(100)) for seed in (0, 1))
    assert (one != other).mean() > 0.7
    with pytest.raises(SparkTFError, match="none to train on"):
        Split.of(3, 0.99, 0)
