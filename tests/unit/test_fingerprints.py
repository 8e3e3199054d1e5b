import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from sparktf.columns.fingerprints import keys_of, of_keys

ROWS = st.lists(
    st.tuples(st.lists(st.integers(-3, 3), max_size=3), st.text(max_size=2), st.booleans()),
    min_size=1,
    max_size=6,
)
X = np.random.default_rng(0).normal(size=(50, 4))
Y = (X[:, 0] > 0).astype(float)


def of_rows(columns):
    return of_keys(keys_of(columns))


def of(rows, number=pa.float32()):  # noqa: B008
    lists, texts, flags = zip(*rows, strict=True)
    arrays = pa.array(lists, pa.list_(number)), pa.array(texts), pa.array(flags)
    return of_rows(dict(zip("abc", arrays, strict=True)))


def of_table(x, y):
    return of_rows({"x": pa.array(x.tolist()), "y": pa.array(y)})


@settings(max_examples=50)
@given(ROWS, st.randoms())
def test_order_batches_and_number_types_make_no_difference(rows, chance):
    shuffled = chance.sample(rows, len(rows))
    assert of(rows) == sum(of([row], pa.int64()) for row in shuffled)


def test_other_values_do_and_rounding_does_not():
    changed = X.copy()
    changed[7, 2] *= 1.001
    others = [(X, 1 - Y), (X, Y[::-1]), (-X, Y), (X[:, ::-1], Y), (changed, Y), (X, Y)]
    assert len({of_table(*each) for each in others}) == len(others)
    assert of_table(X * (1 + 1e-15), Y) == of_table(X, Y)


def test_a_sparse_vector_is_its_dense_array():
    sparse = {"type": 0, "size": 3, "indices": [2], "values": [5.0]}
    dense = {"type": 1, "size": None, "indices": None, "values": [0.0, 0.0, 5.0]}
    assert of_rows({"x": pa.array([sparse, dense])}) == 2 * of_rows({"x": pa.array([[0, 0, 5]])})
