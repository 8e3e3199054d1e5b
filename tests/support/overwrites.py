"""Whichever write of an overwrite is the last, the path holds the old model or the new one."""

from functools import cache

import keras
import numpy as np
import tensorflow as tf

from sparktf import KerasModel
from sparktf._spark import hadoop
from sparktf.store.location import Location
from tests.support.kills import after_each_kill
from tests.support.models import dense

X = np.ones((1, 4), "float32")


def value_of(network):
    return round(float(network(X)[0, 0]), 4)


@cache
def models():
    """The old and the new by their values. They differ in their graphs and in their variables."""
    networks = dense(), dense(keras.layers.Dense(3))
    return {value_of(each): KerasModel(model=each) for each in networks}


def copy(source, destination):
    """Of a file or a directory, on any store."""
    if source.size() is not None:
        destination.write(source.read())
        return
    destination.make_directory()
    for each in source.children():
        copy(each, destination / each.name)


def names_with_files(directory):
    """SeaweedFS goes on listing a directory for a while after its last file has gone."""
    children = directory.children()
    return [each.name for each in children if each.size() is not None or names_with_files(each)]


def restoring(original, place):
    def reset():
        place.remove()
        copy(original, place)

    return reset


def check_saving(root):
    (old_value, old), (new_value, new) = models().items()
    old.save(str(root / "old"))
    path, found = str(root / "model"), []
    writes = [(hadoop, "upload_tree"), (hadoop.JvmPath, "move_to"), (hadoop.JvmPath, "remove")]
    reset = restoring(root / "old", root / "model")

    for _ in after_each_kill(reset, lambda: new.write().overwrite().save(path), writes):
        found.append(value_of(KerasModel.load(path).keras_model))

    assert len(found) > 5 and set(found) == {old_value, new_value}
    assert (found[0], found[-1]) == (old_value, new_value)
    old.write().overwrite().save(path)
    assert len(names_with_files(root / "model")) == 2
    assert value_of(KerasModel.load(path).keras_model) == old_value


def check_exporting_a_file(root, writes=()):
    (old, new), file, found = models().values(), root / "model.keras", []

    for _ in after_each_kill(lambda: old.export(str(file)), lambda: new.export(str(file)), writes):
        found.append(value_of(KerasModel(model=str(file)).keras_model))

    assert list(dict.fromkeys(found)) == list(models())


def check_exporting_a_saved_model(root, scratch, can_swap, writes=()):
    (old, new), place, found = models().values(), root / "model", []
    old.export(str(root / "old"))
    (root / "old/assets.extra/warmup").write(b"the user's")
    loadable = Location.parse(str(scratch / "copy"))

    for _ in after_each_kill(
        restoring(root / "old", place), lambda: new.export(str(place)), writes
    ):
        is_in_place = can_swap or (place / "saved_model.pb").exists()
        restoring(place if is_in_place else root / "model.replacement", loadable)()
        loaded = tf.saved_model.load(loadable.path)
        found.append(value_of(loaded.serve))
        assert (place / "assets.extra/warmup").exists()

    assert len(found) > 10 and list(dict.fromkeys(found)) == list(models())
    assert names_with_files(root) == ["model", "old"]
