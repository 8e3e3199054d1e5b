"""How a column becomes a tensor."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from sparktf import SparkTFError
from sparktf.columns import arrays
from sparktf.columns.feeds import Feed
from sparktf.columns.profile import Profile

VECTOR = pa.struct(
    [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
)
finite = st.floats(-1e6, 1e6, width=32)
tensors = hnp.arrays("float32", hnp.array_shapes(max_dims=4, max_side=4), elements=finite)
matrices = hnp.arrays(
    "float32", hnp.array_shapes(min_dims=2, max_dims=2), elements=st.just(0) | finite
)


def convert(column, dtype, shape, ragged=False):
    return Feed("input", ("x",), dtype, shape, ragged).convert({"x": column})


@given(tensors, st.data())
def test_nested_and_flat_rows_give_the_tensor_from_any_slice(tensor, data):
    start = data.draw(st.integers(0, len(tensor) - 1))
    for rows in (tensor, tensor.reshape(len(tensor), -1)):
        (found,) = convert(pa.array(rows.tolist())[start:], "float32", tensor.shape[1:])
        np.testing.assert_array_equal(found, tensor[start:], strict=True)
    assert arrays.nest(tensor).to_pylist() == tensor.tolist()


@given(matrices, st.data())
def test_sparse_and_dense_vectors_mix(matrix, data):
    def vector(row):
        if data.draw(st.booleans()):
            return {"type": 1, "values": row.tolist()}
        at = np.flatnonzero(row)
        return {"type": 0, "size": len(row), "indices": at.tolist(), "values": row[at].tolist()}

    column = pa.array([vector(row) for row in matrix], VECTOR)
    np.testing.assert_array_equal(convert(column, "float32", matrix.shape[1:])[0], matrix)


@given(matrices, st.data())
def test_columns_are_joined_in_the_order_given(matrix, data):
    cut = data.draw(st.integers(0, matrix.shape[1] - 1))
    columns = {f"z{9 - at}": pa.array(matrix[:, at]) for at in range(cut)}
    columns["a"] = pa.array(matrix[:, cut:].tolist())
    (found,) = Feed("input", tuple(columns), "float32", matrix.shape[1:]).convert(columns)
    np.testing.assert_array_equal(found, matrix)


@given(st.lists(st.lists(st.integers(-(2**63), 2**63 - 1), max_size=5), min_size=1))
def test_ragged_rows_keep_their_lengths_and_every_bit(rows):
    values, splits = convert(pa.array(rows, pa.list_(pa.int64())), "int64", (None,), ragged=True)
    assert [each.tolist() for each in np.split(values, splits[1:-1])] == rows


@given(st.lists(st.none() | st.lists(st.none() | st.floats(), max_size=3), min_size=1))
def test_gaps_are_found_at_any_depth(rows):
    def has_gap(row):
        return row is None or any(each is None or not np.isfinite(each) for each in row)

    found = arrays.missing_rows(pa.array(rows, pa.list_(pa.float64())))
    assert found.tolist() == list(map(has_gap, rows))


@given(st.lists(st.lists(st.integers(-9, 9), max_size=4), min_size=2), st.data())
def test_a_profile_does_not_depend_on_partitioning(rows, data):
    column, cut = pa.array(rows, pa.list_(pa.int32())), data.draw(st.integers(0, len(rows)))
    assert Profile.of(column[:cut]) + Profile.of(column[cut:]) == Profile.of(column)


@pytest.mark.parametrize(
    ("rows", "dtype", "shape", "message"),
    [
        ([[1] * 3, [1] * 5, [1] * 4], "float32", (4,), r"\(3 to 5,\), but 'input' takes \(4,\)"),
        (np.ones((1, 2, 3)).tolist(), "float32", (3, 2), r"\(2, 3\), but 'input' takes \(3, 2\)"),
        ([2**31], "int32", (1,), "holds 2147483648"),
        ([0.5], "int64", (1,), "holds 0.5"),
        ([1e300], "float32", (1,), "cannot represent"),
    ],
)
def test_nothing_is_reshaped_or_rounded_silently(rows, dtype, shape, message):
    with pytest.raises(SparkTFError, match=message):
        convert(pa.array(rows), dtype, shape)


def test_array_columns_are_not_scrambled_into_another_nesting():
    columns = {"a": pa.array([[1.0, 2, 3]]), "b": pa.array([[10.0, 20, 30]])}
    for shape in [(2, 3), (2, 3, 1), (1, 2, 3)]:
        (found,) = Feed("input", ("a", "b"), "float32", shape).convert(columns)
        assert found.squeeze().tolist() == [[1, 2, 3], [10, 20, 30]]
    with pytest.raises(SparkTFError, match=r"would scramble.*tf\.stack"):
        Feed("input", ("a", "b"), "float32", (3, 2)).convert(columns)
    pixels = {name: pa.array([value]) for value, name in enumerate("abcd")}
    (found,) = Feed("input", tuple(pixels), "float32", (2, 2)).convert(pixels)
    assert found.tolist() == [[[0, 1], [2, 3]]]
