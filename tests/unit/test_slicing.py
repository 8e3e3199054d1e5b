import numpy as np
import pytest
import tensorflow as tf

from sparktf.backends.tensorflow.scoring.slicing import in_slices


@pytest.mark.parametrize("rows", [1, 3, 4, 5, 12, 13])
def test_each_row_gets_its_own_outputs_from_a_small_slice(rows):
    def serve(inputs):
        size = tf.fill(tf.shape(inputs["text"]), tf.size(inputs["text"]))
        return {"size": size, "both": [inputs["text"] + "!", 2 * inputs["numbers"]]}

    spec = {"text": tf.TensorSpec([None], tf.string), "numbers": tf.TensorSpec([None, 2], tf.int64)}
    numbers, text = np.arange(2 * rows).reshape(rows, 2), [f"row {at}" for at in range(rows)]

    found = in_slices(serve, spec, 4)({"text": tf.constant(text), "numbers": tf.constant(numbers)})

    assert found["both"][0].numpy().tolist() == [f"{each}!".encode() for each in text]
    np.testing.assert_array_equal(found["both"][1], 2 * numbers)
    assert max(found["size"]) == min(rows, 4)
