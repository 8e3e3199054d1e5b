"""Which rows go to which worker at which step."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.batches.dealt_order import DealtSchedule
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


@given(schedules, workers)
def test_batches_do_not_depend_on_the_workers(schedule, count):
    order = flat(batches(schedule, count))
    assert order == flat(batches(schedule, 1))
    assert schedule.shuffle or schedule.block_rows or order == list(range(schedule.rows))


@given(schedules, workers)
def test_a_window_holds_no_more_than_its_budget_or_one_share(schedule, count):
    most = max(schedule.window_rows, -(-schedule.batch_size // count))
    assert max(len(each.rows) for each in schedule.windows(Position(), 0, count)) <= most


@pytest.mark.parametrize("count", [2, 3, 7, 16])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_streaming_worker_reads_about_its_share(count, shuffle):
    """In row groups of 20, of which a block has ten."""
    schedule = Schedule(200_000, 256, 0, shuffle, 12_800, 200)
    for rank in range(count):
        windows = schedule.windows(Position(), rank, count)
        read = sum(20 * len(np.unique(each.rows // 20)) for each in windows)
        assert read < 1.35 * schedule.rows / count


@given(schedules, workers, st.data())
def test_resuming_repeats_the_rest_of_the_pass(schedule, count, data):
    done = data.draw(st.integers(0, schedule.steps - 1))
    position = schedule.advance(Position(), done, count)
    assert batches(schedule, count, position) == batches(schedule, count)[done:]


def with_changing_workers(schedule, position, data):
    seen = []
    while not position.passes:
        count = data.draw(workers)
        steps = data.draw(st.integers(1, schedule.steps - position.steps))
        seen += flat(batches(schedule, count, position)[:steps])
        position = schedule.advance(position, steps, count)
    return seen


@given(schedules, st.data())
def test_changing_workers_within_a_pass_changes_no_batch(schedule, data):
    assert with_changing_workers(schedule, Position(), data) == flat(batches(schedule, 1))


@given(st.data())
def test_a_streamed_pass_of_format_1_ends_with_every_row_once(data):
    schedule = DealtSchedule(30, 4, 0, True, 8, 3)
    begun = [29, 9, 3, 28, 27, 4, 13, 19, 1, 2, 20, 0]  # what three steps of two workers took there
    rest = with_changing_workers(schedule, Position(0, 3, ((2, 3),)), data)
    assert sorted(begun + rest) == list(range(30))
    assert batches(schedule, 2, Position(1)) == batches(Schedule(**vars(schedule)), 2, Position(1))


@pytest.mark.parametrize(
    ("batch_size", "block_rows", "spread"), [(100, None, 0.08), (100, 16, 0.08), (4, 16, 0.1)]
)
def test_sorted_rows_are_mixed_anew_in_each_pass(batch_size, block_rows, spread):
    schedule = Schedule(20_000, batch_size, 0, True, 1024, block_rows)
    first, second = (np.array(flat(batches(schedule, 2, Position(n)))) for n in (0, 1))
    assert (first != second).mean() > 0.99
    upper_half = (first.reshape(-1, 100) >= 10_000).mean(axis=1)
    assert upper_half.std() < spread  # 0.05 for a perfect shuffle, 0.5 for none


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
