import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given
from hypothesis import strategies as st

from sparktf.staging.packing import pack, unpack

LEAVES = {
    pa.int8(): st.integers(-128, 127),
    pa.int64(): st.integers(-(2**63), 2**63 - 1),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(allow_nan=False),
    pa.bool_(): st.booleans(),
    pa.string(): st.text(max_size=3),
}


@st.composite
def columns(draw):
    """Slices of scalars, of nested lists, and of structs like Spark's Vectors."""
    kind = draw(st.sampled_from(list(LEAVES)))
    cells = LEAVES[kind]
    for _ in range(draw(st.integers(0, 3))):
        kind, cells = pa.list_(kind), st.none() | st.lists(cells, max_size=3)
    if draw(st.booleans()):
        kind = pa.struct({"size": pa.int32(), "values": kind})
        cells = st.none() | st.fixed_dictionaries({"size": st.integers(0, 9), "values": cells})
    rows = draw(st.lists(cells, min_size=1, max_size=6))
    return pa.array(rows, kind)[draw(st.integers(0, len(rows) - 1)) :]


@given(columns(), st.integers(0, 2))
def test_a_column_comes_back_from_parquet_as_it_was(column, skipped):
    file, skipped = io.BytesIO(), min(skipped, len(column) - 1)
    pq.write_table(pa.table({"c": pack(column)}), file)

    found = unpack(pq.read_table(file)["c"].chunk(0)[skipped:], column.type)

    found.validate(full=True)
    assert found.equals(column[skipped:])


def test_a_null_among_floats_becomes_nan():
    column = pa.array([[1.0, None]], pa.list_(pa.float32()))

    np.testing.assert_array_equal(unpack(pack(column), column.type).to_pylist(), [[1.0, np.nan]])
