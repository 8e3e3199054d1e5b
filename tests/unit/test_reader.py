"""From staged files to batches, without Spark."""

import tempfile
import threading

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.batches import reader as reader_module
from sparktf.batches.loading import Layout
from sparktf.batches.reader import ReadingPlan
from sparktf.columns.arrays import ColumnType
from sparktf.columns.feeds import Feed
from sparktf.columns.missing import MissingRule
from sparktf.staging.scan import Findings, Scan
from sparktf.staging.tables import Prepared, Table
from sparktf.store.location import Location

NAMES = {"id": "c0", "text": "c1"}
FEEDS = [Feed("id", ("id",), "int64", ()), Feed("text", ("text",), "string", ())]


def staged(directory, file_rows):
    scan = Scan(NAMES, MissingRule.of("error", {}), destination=Location.parse(str(directory)))
    found = Findings()
    for ids in np.split(np.arange(sum(file_rows)), np.cumsum(file_rows)[:-1]):
        found.absorb(scan.run([{"id": pa.array(ids), "text": pa.array(ids).cast(pa.string())}]))
    types = {"id": ColumnType("int64"), "text": ColumnType("string")}
    return Prepared(Table(tuple(found.training), NAMES), None, types, found.profiles, 0)


def ids_of(reader):
    found = []
    for run in reader.read(reader.schedule.steps):
        if run.tensors is not None:
            (ids,), (texts,) = run.tensors
            assert list(map(str, ids)) == list(texts)
            assert len(ids) == run.sizes.sum()
            found += ids.tolist()
    return found


@settings(max_examples=40)
@given(
    st.lists(st.integers(0, 60), min_size=1, max_size=5).filter(lambda rows: sum(rows) > 3),
    st.sampled_from([300, 2000, 10**6]),
    st.integers(1, 4),
    st.integers(1, 20),
    st.booleans(),
)
def test_each_pass_reads_every_row_once(file_rows, cache_bytes, workers, batch_size, shuffle):
    with tempfile.TemporaryDirectory() as directory:
        data = staged(directory, file_rows)
        options = {"batch_size": batch_size, "workers": workers, "shuffle": shuffle, "seed": 0}
        plan = ReadingPlan.of(
            data, Layout.of(FEEDS, data), cache_bytes, validation_split=0.3, **options
        )
        readers = [each for rank in range(workers) for each in plan.open(rank, workers)]
        cuts = [[len(run.sizes) for run in each.read(each.schedule.steps)] for each in readers[::2]]
        assert cuts == [cuts[0]] * workers
        for _ in range(2):
            assert sorted(row for each in readers for row in ids_of(each)) == list(range(data.rows))


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_more_than_a_part_of_the_budget_is_loaded_at_once(tmp_path, monkeypatch, shuffle):
    data, loads, load = staged(tmp_path, [5000, 5000]), [], Layout.load
    monkeypatch.setattr(Layout, "load", lambda *a: loads.append(len(a[2])) or load(*a))
    layout = Layout.of(FEEDS, data)
    budget = int(1000 * layout.held_row_bytes)
    plan = ReadingPlan.of(data, layout, budget, batch_size=50, workers=2, shuffle=shuffle, seed=0)
    assert len(ids_of(plan.open(1, 2)[0])) == sum(loads) == 5000
    assert max(loads) <= 250


def test_a_batch_that_cannot_be_a_tensor_is_refused(tmp_path):
    data = staged(tmp_path, [10])
    layout = Layout(tuple(FEEDS), (True, False), 1e9, 1e9, False)
    with pytest.raises(SparkTFError, match="limit is 2 GiB"):
        ReadingPlan.of(data, layout, 1, batch_size=8, workers=2, shuffle=True, seed=0)


@pytest.mark.timeout(20)
def test_a_dropped_reader_does_not_wait_for_its_thread_which_still_ends():
    released, loaders = threading.Event(), []

    def windows():
        loaders.append(threading.current_thread())
        yield 1
        released.wait()

    ahead = reader_module._one_ahead(windows())
    assert next(ahead) == 1
    ahead.close()
    released.set()
    loaders[0].join()
