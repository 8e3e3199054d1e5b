import numpy as np
import pytest

from sparktf import SparkTFError
from sparktf.store.location import Location
from sparktf.training import checkpoints
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.outbox import Outbox, deliver
from sparktf.training.plans import FileTarget


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "store").mkdir()
    return Location.parse(str(tmp_path / "store"))


def test_a_write_that_fails_leaves_the_previous_checkpoint(directory):
    for epoch in range(3):
        checkpoints.write(directory, Checkpoint({"epoch": epoch}, {"weights": [np.full(2, epoch)]}))
    with pytest.raises(SparkTFError, match="Cannot write"):
        checkpoints.write(directory, Checkpoint({"epoch": 3}, {"weights": [np.ones(2), None]}))
    _, latest = checkpoints.read_latest(directory)
    assert (latest.state, latest.arrays["weights"][0].tolist()) == ({"epoch": 2}, [2, 2])
    assert len(directory.children()) == 2


def test_a_newer_checkpoint_is_refused(directory):
    checkpoints.write(directory, Checkpoint({"format_version": 99}))
    with pytest.raises(SparkTFError, match="format version 99"):
        checkpoints.read_latest(directory)


def test_callbacks_files_arrive_under_their_names_once(directory, tmp_path):
    outbox, name = Outbox(directory, tmp_path / "worker"), "epoch 1: 5%+é.keras"
    targets = {3: FileTarget(Location.parse(str(tmp_path / "user")), "")}
    events = outbox.folder(3) / "events.out.tfevents.1"
    (outbox.folder(3) / name).write_text("model")
    for content in ("a", "ab"):
        events.write_text(content)
        assert outbox.send(everything=True)
        assert not outbox.send(everything=True)
        deliver(directory, targets)
    found = {file.name: file.read_text() for file in (tmp_path / "user").iterdir()}
    assert found == {name: "model", events.name: "ab"}
    assert not directory.children()
