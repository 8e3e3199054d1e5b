"""A model knows where the time of its fit went."""

import time

import pytest

from sparktf import KerasModel
from tests.support.models import dense, frame_of, quiet, table


def test_the_parts_add_up_to_the_fit_and_are_saved(spark, worker_here, tmp_path):
    estimator, frame = quiet(dense(), validation_split=0.2), frame_of(spark, table())

    began = time.monotonic()
    model = estimator.fit(frame)
    seconds = time.monotonic() - began
    model.save(str(tmp_path / "model"))

    timings = model.timings
    taking_time = ["staging", "startup", "input", "compute", "validation", "finish"]
    assert timings.keys() == {*taking_time, "exchange", "callbacks", "checkpoints"}
    assert all(timings[part] > 0 for part in taking_time)
    assert sum(timings.values()) == pytest.approx(seconds, rel=0.2)
    assert KerasModel.load(str(tmp_path / "model")).timings == timings
    assert KerasModel(model=dense()).timings == {}
