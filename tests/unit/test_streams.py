import pytest
import tensorflow as tf

from sparktf.backends.tensorflow.worker.streams import StreamReader, open_readers
from sparktf.batches.loading import Layout
from sparktf.batches.reader import ReadingPlan
from sparktf.columns.feeds import Feed
from sparktf.exchange.collectives import Collectives
from sparktf.exchange.transport import SingleWorkerTransport
from sparktf.orca.datasets import Batched, Extent
from sparktf.orca.inputs import FitInputs
from sparktf.staging.selection import Selection
from sparktf.staging.stager import Stager
from sparktf.store.location import Location
from sparktf.store.workspace import open_workspace


@pytest.fixture
def reader_of(tmp_path):
    def open_reader(dataset, extent):
        source = FitInputs(Batched.of(dataset, {}, 4, None).as_input(extent))
        data = source.stage(Selection(("x",), ()), Stager(workspace))
        layout = Layout.of([Feed("x", ("x",), "int64", ())], data)
        plan = ReadingPlan.of(data, layout, 1 << 20, batch_size=4, workers=1, shuffle=False, seed=0)
        reader, _ = open_readers(source.reading(plan), Collectives(SingleWorkerTransport()))
        assert isinstance(reader, StreamReader)
        return reader

    with open_workspace(Location.parse(str(tmp_path))) as workspace:
        yield open_reader


def rows(reader, steps):
    return [row for run in reader.read(steps) for row in run.tensors[0][0].tolist()]


def test_a_live_shuffle_gives_every_row_in_a_new_order_each_epoch(reader_of):
    reader = reader_of(tf.data.Dataset.range(50).shuffle(50), Extent("", None, epochs=2))
    first, second = (rows(reader, reader.schedule.steps) for _ in range(2))

    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_a_relaunched_worker_goes_on_where_the_stream_was(reader_of):
    before, after = (
        reader_of(tf.data.Dataset.range(22), Extent("", 2, epochs=9)) for _ in range(2)
    )
    rows(before, 5)
    after.seek(before.schedule, before.position)

    assert rows(after, 2) == rows(before, 2) == [20, 21, 0, 1, 2, 3]


def test_each_validation_takes_the_same_first_batches(reader_of):
    reader = reader_of(tf.data.Dataset.range(22).repeat(), Extent("", 2))
    assert rows(reader, reader.schedule.steps) == rows(reader, 2) == list(range(8))
