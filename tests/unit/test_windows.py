"""Which rows make a window, and how workers read them, without Spark or a model."""

from datetime import datetime, timedelta
from itertools import pairwise
from unittest import mock
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf import KerasEstimator, SparkTFError
from sparktf.batches.reader import ReadingPlan
from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Feed
from sparktf.engine import windowing
from sparktf.engine.request import FitRequest
from sparktf.model.signature import Output, Signature
from sparktf.staging.selection import Series
from sparktf.store.location import Location
from sparktf.store.workspace import open_workspace
from sparktf.windows import boundaries as bits
from sparktf.windows import starts
from sparktf.windows.boundaries import Boundaries
from sparktf.windows.staging import SeriesStager
from sparktf.windows.starts import Examples, Flags
from sparktf.windows.tables import WindowTable

KINDS = [0] * 12 + [bits.FIRST_ROW, bits.NEW_STRETCH, bits.LACKS_FEATURE, bits.LACKS_TARGET]
KINDS += [bits.HELD_OUT] * 4
FLAGS = st.lists(st.sampled_from(KINDS), max_size=60).map(
    lambda later: np.array([bits.FIRST_ROW, *later], np.uint8)
)
TIMESTAMP, DATE = (ColumnType("int64", origin=each) for each in ("timestamp", "date"))


def in_pieces(flags, size):
    return Flags.joined(Flags.of(flags[at : at + size]) for at in range(0, len(flags), size))


def listed(found):
    return found.of(np.arange(found.count)).tolist()


@settings(max_examples=300)
@given(FLAGS, st.integers(1, 9), st.integers(0, 3), st.integers(1, 3), st.integers(1, 20))
def test_examples_are_those_that_a_loop_finds(flags, length, horizon, stride, piece):
    training, validation, peeking = [], [], []
    begins = [*np.flatnonzero(flags & bits.NEW_STRETCH), len(flags)]
    for begin, end in pairwise(begins):
        for start in range(begin, end - length - horizon + 1, stride):
            past = flags[start : start + length]
            future = flags[start + length :][:horizon] if horizon else past
            if any(past & bits.LACKS_FEATURE) or any(future & bits.LACKS_TARGET):
                continue
            if all(future & bits.HELD_OUT):
                validation.append(start)
            elif not any(future & bits.HELD_OUT):
                training.append(start)
                peeking += [start] * any(past & bits.HELD_OUT)

    with mock.patch.object(starts, "BLOCK_ROWS", 8):
        found = Examples.among(in_pieces(flags, piece), length, horizon, stride)

        assert listed(found.training) == training
        assert listed(found.validation) == validation
        assert listed(found.training - found.peeking) == sorted({*training} - {*peeking})
        assert listed(found.training.without(np.arange(0, len(training), 2))) == training[1::2]
        assert found.longest == max(np.diff(begins))


@given(st.lists(st.integers(1, 20), min_size=1, max_size=6), st.sampled_from([0.1, 0.25, 0.9]))
def test_a_split_holds_out_the_end_of_each_series(lengths, fraction):
    flags = np.concatenate([[bits.FIRST_ROW] + [0] * (n - 1) for n in lengths]).astype(np.uint8)
    with mock.patch.object(starts, "BLOCK_ROWS", 8):
        marked = in_pieces(flags, 5).with_ends_held_out(fraction).between(0, len(flags))
    expected = [at >= n - round(n * fraction) for n in lengths for at in range(n)]
    assert ((marked & bits.HELD_OUT) > 0).tolist() == expected


def gaps(times, every, kind):
    boundaries = Boundaries.of(Series((), "t", every), {"t": kind})
    return np.flatnonzero(boundaries.flags({"t": pa.array(times)}, None)[1:]).tolist()


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Sao_Paulo", "Australia/Lord_Howe"])
def test_days_and_months_follow_the_calendar(zone):
    first = datetime(2018, 1, 1, 9, tzinfo=ZoneInfo(zone))
    days = [first + timedelta(days=n) for n in range(1200)]
    months = [each for each in days if each.day == 1]
    ends = [each for each in days if (each + timedelta(days=1)).day == 1]
    spaced = {"1 day": days, "1 week": days[::7], "1 month": ends, "1 quarter": months[::3]}
    for every, moments in spaced.items():
        moments = moments[:5] + moments[6:]
        assert gaps([int(each.timestamp()) * 10**6 for each in moments], every, TIMESTAMP) == [4]
        assert gaps([each.toordinal() for each in moments], every, DATE) == [4]


def test_floats_may_be_rounded():
    times = np.delete(np.arange(100, dtype="f") * np.float32(0.1), 50)
    assert gaps(times, 0.1, ColumnType("float32")) == [49]


@pytest.mark.parametrize(
    ("every", "kind", "message"),
    [
        (60, TIMESTAMP, 'holds timestamps. Give an interval, such as "60 seconds"'),
        ("1 hour", DATE, "holds dates. Give whole days"),
        ("1 day", ColumnType("int64"), "holds numbers"),
        (0.5, ColumnType("int64"), "Give a whole number"),
        (None, ColumnType("string"), "Convert text with to_date"),
        ("1 week", DATE, "closer than that: t=1970-01-01 and t=1970-01-02"),
    ],
)
def test_a_distance_that_does_not_suit_the_times_is_refused(every, kind, message):
    with pytest.raises(SparkTFError, match=message):
        gaps([0, 1], every, kind)


@pytest.mark.parametrize(
    ("window", "message"),
    [
        (28, "must be a dict such as"),
        ({"order": "t"}, "needs the key 'length'"),
        ({"order": "t", "lenght": 3}, "Did you mean 'length'"),
        ({"order": "t", "length": 0}, "a whole number of at least 1"),
        ({"order": "t", "length": 3, "every": "1 day'; --"}, "an interval such as"),
        ({"order": "t", "length": 3, "by": [1]}, "a list of column names"),
        ({"order": "t", "length": 3, "by": "t"}, 'in both "by" and "order"'),
    ],
)
def test_a_bad_window_is_refused_when_it_is_set(window, message):
    with pytest.raises(SparkTFError, match=message):
        KerasEstimator(window=window)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("series_rows", [14, 100_000])
def test_series_beyond_the_cache_are_read_in_parts(tmp_path, monkeypatch, series_rows, shuffle):
    numbers, cache_bytes, loads, load = np.arange(100_000), 400_000, [], WindowTable.load
    columns = {"s": pa.array(numbers // series_rows), "t": pa.array(numbers)}
    window = {"by": "s", "order": "t", "length": 10, "horizon": 2}
    options = {"feature_cols": ["t"], "label_cols": ["t"], "num_workers": 2, "shuffle": shuffle}
    request = KerasEstimator(window=window, **options)._as(FitRequest)
    signature = Signature((Feed("x", ("t",), "int64", (10,)),), "single", (Output("y", (2,), "f"),))

    def counted_load(*arguments):
        rows, firsts = load(*arguments)
        loads.append(rows["t"].nbytes)
        return rows, firsts

    monkeypatch.setattr(WindowTable, "load", counted_load)
    with open_workspace(Location.parse(str(tmp_path))) as workspace:
        types = dict.fromkeys(columns, ColumnType("int64"))
        staged = SeriesStager(workspace).stage_batches([columns], types, request.selection)
        data = windowing.examples(staged, request, has_preprocess=False)
        targets = windowing.targets(signature, request, data)
        layout = windowing.layout(signature, targets, data, request, cache_bytes)
        options = {"batch_size": 512, "workers": 2, "shuffle": shuffle, "seed": 0}
        plan = ReadingPlan.of(data, layout, cache_bytes, **options)
        readers = [plan.open(rank, 2)[0] for rank in range(2)]
        groups = [group for each in readers for group in each.read(plan.training.steps)]

    spans = np.concatenate([np.hstack([x for (x,) in group.tensors]) for group in groups])
    firsts = [n for n in numbers[:-11] if n // series_rows == (n + 11) // series_rows]
    np.testing.assert_array_equal(spans[np.argsort(spans[:, 0])], np.add.outer(firsts, range(12)))
    assert max(loads) < cache_bytes / 4
