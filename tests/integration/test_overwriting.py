"""Whichever write of an overwrite is the last, the path holds the old model or the new one."""

import shutil
from contextlib import suppress
from itertools import count

import keras
import numpy as np
import pytest
import tensorflow as tf

from sparktf import KerasModel
from sparktf._spark import hadoop
from sparktf.model.saved import replacing
from sparktf.store.location import Location
from tests.support.models import dense

X = np.ones((1, 4), "float32")


class KilledError(BaseException):
    """Nothing handles it, so nothing is tidied up."""


@pytest.fixture(scope="module")
def models():
    """They differ in their graphs and in their variables."""
    networks = dense(), dense(keras.layers.Dense(3))
    return {round(float(each(X)[0, 0]), 4): KerasModel(model=each) for each in networks}


def after_each_kill(monkeypatch, writes, reset, overwrite):
    """Yields after each try. The first is killed at its first write, and the last not at all."""

    def mortal(plain, calls):
        def write(*given):
            if next(calls) >= 0:
                raise KilledError
            return plain(*given)

        return write

    for fatal in count():
        reset()
        calls = count(-fatal)
        with monkeypatch.context() as patch, suppress(KilledError):
            for owner, name in writes:
                patch.setattr(owner, name, mortal(getattr(owner, name), calls))
            overwrite()
            calls = None
        yield
        if calls is None:
            return


def restoring(original, path):
    def reset():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(original, path)

    return reset


def test_a_saved_model(spark, tmp_path, monkeypatch, models):
    (old_value, old), (new_value, new) = models.items()
    old.save(tmp_path / "old")
    path, found = tmp_path / "model", []
    writes = [(hadoop, "upload_tree"), (hadoop.JvmPath, "move_to"), (hadoop.JvmPath, "remove")]
    reset, overwrite = restoring(tmp_path / "old", path), lambda: new.write().overwrite().save(path)

    for _ in after_each_kill(monkeypatch, writes, reset, overwrite):
        found.append(round(float(KerasModel.load(path).keras_model(X)[0, 0]), 4))

    assert len(found) > 5 and set(found) == set(models)
    assert (found[0], found[-1]) == (old_value, new_value)
    old.write().overwrite().save(path)
    assert len(list(path.iterdir())) == 2
    assert round(float(KerasModel.load(path).keras_model(X)[0, 0]), 4) == old_value


@pytest.mark.parametrize("can_swap", [True, False])
def test_an_export(tmp_path, monkeypatch, models, can_swap):
    if not can_swap:
        monkeypatch.setattr(replacing, "_RENAME_EXCHANGE", 1 << 20)
    old, new = models.values()
    old.export(tmp_path / "old")
    (tmp_path / "old/assets.extra/warmup").write_text("the user's")
    path, found = tmp_path / "model", []
    writes = [(Location, "upload"), (Location, "remove")]
    reset = restoring(tmp_path / "old", path)

    for _ in after_each_kill(monkeypatch, writes, reset, lambda: new.export(path)):
        is_in_place = can_swap or (path / "saved_model.pb").exists()
        loaded = tf.saved_model.load(str(path) if is_in_place else f"{path}.replacement")
        found.append(round(float(loaded.serve(X)[0, 0]), 4))
        assert (path / "assets.extra/warmup").exists()

    assert list(dict.fromkeys(found)) == list(models)
    assert sorted(each.name for each in tmp_path.iterdir()) == ["model", "old"]
