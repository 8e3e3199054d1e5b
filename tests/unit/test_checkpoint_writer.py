import threading
from types import SimpleNamespace

import pytest

from sparktf.store.failures import StoreError
from sparktf.store.location import Location
from sparktf.training import checkpoint_writer
from sparktf.training.checkpoint_writer import CheckpointWriter
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.frozen import FrozenWeights
from sparktf.training.plans import CheckpointPlan


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, thread_time=lambda: 0)
    monkeypatch.setattr(checkpoint_writer, "time", clock)
    return clock


def writer_in(folder, size=0, on_first=lambda: None):
    plan = CheckpointPlan(Location.parse(str(folder)), 300)
    return CheckpointWriter(plan, size, FrozenWeights([]), on_first)


@pytest.mark.parametrize(("cost", "seconds"), [(0.001, 2), (0.5, 25), (60, 300)])
def test_checkpoints_take_two_percent_of_the_time_within_limits(tmp_path, clock, cost, seconds):
    writer = writer_in(tmp_path)
    writer.start(Checkpoint({}), began=-cost, patient=False)
    writer.wait()
    clock.now = 0.99 * seconds
    assert not writer.is_due()
    clock.now = seconds
    assert writer.is_due()


def test_a_large_model_trains_for_a_while_before_its_first(tmp_path, clock):
    small, large = writer_in(tmp_path), writer_in(tmp_path, size=10**9)
    clock.now = 10
    assert small.is_due() and not large.is_due()


def test_steps_go_on_beside_an_upload_and_only_a_whole_one_is_progress(
    tmp_path, clock, monkeypatch, caplog
):
    may_end, errors, advances = threading.Event(), [StoreError("no room")], []

    def slow_write(directory, checkpoint):
        may_end.wait(20)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(checkpoint_writer.checkpoints, "write", slow_write)
    writer = writer_in(tmp_path, on_first=lambda: advances.append(1))
    writer.start(Checkpoint({}), began=0, patient=False)
    clock.now = 1000
    assert not writer.is_due()
    may_end.set()
    writer.wait()
    assert writer.is_failing and not advances and "no room" in caplog.text
    for _ in range(2):
        writer.start(Checkpoint({}), began=1000, patient=False)
        writer.wait()
    assert not writer.is_failing and advances == [1]
