import tracemalloc

import keras
import numpy as np
import pytest

from sparktf import SparkTFError
from sparktf.cluster.keys import Key
from sparktf.model import array_groups
from sparktf.store.location import Location
from sparktf.training import checkpoints
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.outbox import Delivery, Outbox
from sparktf.training.plans import FileTarget
from sparktf.training.replica import assign, values_of

KEY = Key.new()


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


def test_large_arrays_wait_on_disk_until_they_are_assigned(directory, tmp_path, monkeypatch):
    monkeypatch.setattr(array_groups, "_LARGE_BYTES", 1000)
    arrays = [np.full((1000, 250), value, "float32") for value in range(12)]
    checkpoints.write(directory, Checkpoint({}, {"weights": arrays[:4], "optimizers": arrays[4:]}))
    variables = [keras.Variable(np.zeros_like(each)) for each in arrays]

    tracemalloc.start()
    _, latest = checkpoints.read_latest(directory, scratch=tmp_path)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assign(variables, latest.arrays["weights"] + latest.arrays["optimizers"])

    assert held < arrays[0].nbytes
    np.testing.assert_equal(values_of(variables), arrays)


def test_a_newer_checkpoint_is_refused(directory):
    checkpoints.write(directory, Checkpoint({"format_version": 99}))
    with pytest.raises(SparkTFError, match="format version 99"):
        checkpoints.read_latest(directory)


def test_callbacks_files_arrive_under_their_names_once(directory, tmp_path):
    outbox, name = Outbox(directory, tmp_path / "worker", KEY), "epoch 1: 5%+é.keras"
    targets = {3: FileTarget(Location.parse(str(tmp_path / "user")), "")}
    events = outbox.folder(3) / "events.out.tfevents.1"
    (outbox.folder(3) / name).write_text("model")
    for content in ("a", "ab"):
        events.write_text(content)
        assert outbox.send(everything=True)
        assert not outbox.send(everything=True)
        Delivery(targets, KEY, trusts_unsigned=False).empty(directory)
    found = {file.name: file.read_text() for file in (tmp_path / "user").iterdir()}
    assert found == {name: "model", events.name: "ab"}
    assert not directory.children()


@pytest.mark.parametrize("is_own_resumed_run", [False, True])
def test_files_that_this_fit_has_not_signed_come_only_from_the_users_own_run(
    directory, tmp_path, caplog, is_own_resumed_run
):
    outbox = Outbox(directory, tmp_path / "worker", KEY)
    (outbox.folder(0) / "log.csv").write_text("signed")
    outbox.send()
    (sent,) = directory.children()
    sent.write(b"changed")
    (directory / f"{1:020d}-0+2Ftrain.py").write(b"planted")
    (directory / f"{2:020d}-0+2F..+2Fabove.py").write(b"planted")
    targets = {0: FileTarget(Location.parse(str(tmp_path / "user")), "log.csv")}

    Delivery(targets, KEY, is_own_resumed_run).empty(directory)

    found = {file.name for file in [*tmp_path.glob("user/*"), *tmp_path.glob("*.py")]}
    assert found == ({"log.csv", "train.py"} if is_own_resumed_run else set())
    assert caplog.text.count("is not what this job wrote") == (0 if is_own_resumed_run else 2)
    assert not directory.children()
