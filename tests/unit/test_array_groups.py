import io
import zipfile

import keras
import numpy as np

from sparktf.copying.state import ModelState
from sparktf.model import array_groups


def test_groups_come_back_in_order_and_numpy_opens_them():
    groups = {"rank-0/seeds": list(np.arange(12)), array_groups.UNNAMED: [np.eye(2)]}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        array_groups.write(archive, groups)
        archive.writestr("state.json", "{}")

    np.testing.assert_equal(array_groups.read(zipfile.ZipFile(buffer)), groups)
    buffer.seek(0)
    np.testing.assert_equal(np.load(buffer)["arr_0"], np.eye(2))


def test_the_state_of_a_bfloat16_model_is_kept():
    one, other = (
        keras.Sequential([keras.Input((3,)), keras.layers.Dense(2, dtype="bfloat16")])
        for _ in range(2)
    )
    for state in (ModelState.of(one), ModelState.of_weights(one)):
        other.set_weights([np.zeros((3, 2)), np.zeros(2)])
        state.restore(other)
        assert other.get_weights()[0].tobytes() == one.get_weights()[0].tobytes()


def test_the_copy_of_a_large_array_waits_on_disk_and_can_be_written_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(array_groups, "_LARGE_BYTES", 100)
    small, large = np.arange(3.0), np.arange(60.0).reshape(20, 3)
    copies = [array_groups.copy_of(each, tmp_path) for each in (small, large)]
    expected = [small.copy(), large.copy()]
    small[:] = large[:] = 0

    assert [type(each) for each in copies] == [np.ndarray, array_groups.OnDisk]
    for _ in range(2):
        with zipfile.ZipFile(io.BytesIO(), "w") as archive:
            array_groups.write(archive, {"weights": copies})
            np.testing.assert_equal(array_groups.read(archive)["weights"], expected)
