"""What is loaded from the store must be what the job wrote there."""

from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparktf import SparkTFError
from sparktf.cluster.keys import Key
from sparktf.store.location import Location
from sparktf.store.sealed import SealedFile
from sparktf.training import checkpoint_trust, checkpoints, plain_data
from sparktf.training.checkpoints import Checkpoint
from sparktf.training.plans import CheckpointPlan

KEY = Key.new()


@pytest.fixture
def store(tmp_path):
    return Location.parse(str(tmp_path))


def refused():
    return pytest.raises(SparkTFError, match="is not what this job wrote there")


def test_a_signed_file_is_taken_only_unchanged_in_its_place_and_with_its_key(store):
    KEY.write(store / "job", b"content")
    signed = (store / "job").read()
    assert KEY.read(store / "job") == b"content"
    with refused():
        Key.new().read(store / "job")
    for name, content in [("other", signed), ("job", signed + b"!"), ("job", b"")]:
        (store / name).write(content)
        with refused():
            KEY.read(store / name)


def test_a_sealed_file_is_taken_only_unchanged(store):
    sealed = SealedFile.write_with(store / "model", lambda file: file.write(b"weights"))
    assert sealed == SealedFile.write(store / "model", b"weights")
    with sealed.reading() as file:
        assert file.read() == sealed.read() == b"weights"
    (store / "model").write(b"Weights")
    with refused():
        sealed.read()
    with refused(), sealed.reading():
        pass


def test_a_key_is_new_each_time_and_does_not_show_itself():
    one, other = Key.new(), Key.new()
    assert one.secret != other.secret and one.credentials != other.credentials
    assert repr(one).startswith("<sparktf.cluster.keys.Key object at")


LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.text()),
    st.floats(width=32).map(np.float32),
    st.floats().map(np.float64),
    st.lists(st.integers(0, 9)).map(np.array),
)
PLAIN = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(st.integers() | st.text(), inner)
    ),
    max_leaves=8,
)


@given(value=PLAIN)
def test_plain_data_comes_back_with_its_types(store, value):
    assert plain_data.is_plain(value)
    checkpoint = Checkpoint({}, values={"callback": value})
    checkpoint_trust.sign(checkpoint, KEY)
    checkpoints.write(store, checkpoint)
    _, found = checkpoints.read_latest(store)
    assert repr(found.values["callback"]) == repr(value)
    checkpoint_trust.check(found, store, CheckpointPlan(store, 1), KEY)


def test_other_values_are_not_plain():
    endless = []
    endless.append(endless)
    others = [endless, [Path()], OrderedDict(), np.array([None]), {"a": {1}}, np.ma.ones(1)]
    assert not any(map(plain_data.is_plain, others))


def test_a_checkpoint_that_this_fit_has_not_signed_is_only_for_resuming(store):
    def check(checkpoint, **plan):
        checkpoint_trust.check(checkpoint, store, CheckpointPlan(store, 1, **plan), KEY)

    plain, pickled = Checkpoint({}, values={"best": 1}), Checkpoint({}, extras={"callback": b"."})
    for each in (plain, pickled):
        checkpoint_trust.sign(each, KEY)
        check(each, is_resumed=True, other_owner="bob")
    plain.values["best"], pickled.extras["callback"] = 2, b"changed"
    for each in (plain, pickled):
        check(each, is_resumed=True)
        with refused():
            check(each)
    check(plain, is_resumed=True, other_owner="bob")
    with pytest.raises(SparkTFError, match="belongs to the user bob"):
        check(pickled, is_resumed=True, other_owner="bob")
