import io
import zipfile

import keras
import numpy as np

from sparktf.backends.tensorflow.copying.state import ModelState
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
