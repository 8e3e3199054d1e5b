import datetime
import decimal
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sparktf
from sparktf import SparkTFError
from sparktf.scripts import datasets
from sparktf.scripts.staged_frame import StagedFrame
from sparktf.staging.tables import Part, Table
from sparktf.store.location import Location


@pytest.fixture
def staged(tmp_path):
    def stage(columns, group=2):
        table = pa.table(columns)
        pq.write_table(table, tmp_path / "rows", row_group_size=group)
        groups = tuple(map(len, table.to_batches(group)))
        part = Part(Location.parse(str(tmp_path / "rows")), groups)
        return StagedFrame(Table((part,), {name: name for name in columns}), table.schema)

    return stage


def rows_of(data):
    rows = sparktf.gen_tensorflow_dataset(data).as_numpy_iterator()
    return [np.asarray(row).tolist() for row in rows]


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (np.array([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        ((np.array([1, 2]), [3, 4], pd.Series([5, 6])), [[1, 3, 5], [2, 4, 6]]),
        (pd.DataFrame({"a": [1.5], "b": [True], "c": pd.array([2], "Int64")}), [[1.5, 1, 2]]),
        (pd.Series([np.ones(2), np.zeros(2)]), [[1, 1], [0, 0]]),
        (pd.Series(["é", ""]), ["é".encode(), b""]),
    ],
)
def test_rows_in_memory(data, expected):
    assert rows_of(data) == expected


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((np.ones(2), np.ones(3)), r"one length, not \[2, 3\]"),
        (pd.DataFrame({"a": [1], "b": ["x"]}), "text and numbers"),
        (pd.DataFrame({"b": ["x"], "a": [1]}), "text and numbers"),
        ([[1], [2, 3]], "one shape"),
        ({"a": [1]}, "not dict"),
    ],
)
def test_values_that_are_no_tensor(data, message):
    with pytest.raises(SparkTFError, match=message):
        sparktf.gen_tensorflow_dataset(data)


@pytest.mark.parametrize("is_large", [False, True])
def test_only_many_staged_rows_are_read_again_and_then_in_blocks(staged, monkeypatch, is_large):
    frame = staged({"id": np.arange(2**53, 2**53 + 3000)}, group=1000)
    sizes, blocks = [], StagedFrame.blocks

    def counted(self):
        for block in blocks(self):
            sizes.append(len(block))
            yield block

    monkeypatch.setattr(StagedFrame, "blocks", counted)
    monkeypatch.setattr(datasets, "_IN_MEMORY_BYTES", 8 * 3000 - is_large)
    dataset = sparktf.gen_tensorflow_dataset(frame["id"])
    sizes.clear()

    assert len(dataset) == 3000
    assert next(iter(dataset.batch(3001))).numpy().tolist() == list(range(2**53, 2**53 + 3000))
    assert sizes == ([1000] * 3 if is_large else [])


def test_a_column_keeps_its_shape_and_a_frame_is_flat(staged):
    images = [[[i, 1], [2, 3]] for i in range(3)]
    frame = staged({"image": images, "price": [decimal.Decimal("1.5"), None, None]})

    assert frame["image"].shape == (3, 2, 2)
    assert rows_of(frame["image"]) == images
    np.testing.assert_equal(np.asarray(frame)[:2], [[0, 1, 2, 3, 1.5], [1, 1, 2, 3, np.nan]])
    assert list(frame[["price", "image"]].to_pandas()) == ["price", "image"]
    with pytest.raises(SparkTFError, match="the columns are"):
        frame["label"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"a": [[1], [2, 3]]}, "'a' are null or differ in length"),
        ({"a": [[1], [2], [3, 4]]}, "'a' are null or differ in length"),
        ({"a": [1, None]}, "'a' has nulls"),
        ({"a": [datetime.date(2020, 1, 1)]}, "'a' holds date"),
        ({"a": [1], "b": ["x"]}, r"text in \['b'\]"),
    ],
)
def test_staged_columns_that_are_no_tensor(staged, columns, message):
    with pytest.raises(SparkTFError, match=message):
        staged(columns).to_numpy()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_workers": 0}, "`n_workers` must be a whole number of at least 1"),
        ({"n_ps": 1}, "no option n_ps"),
        ({"command_argv": "--fast"}, "list of strings"),
        ({"data": {"x y": 1}}, "'x y' cannot"),
        ({"data": [1]}, "must be a dict"),
        ({"gpu": "yes"}, "True or False"),
        ({"session": "http://mars"}, "must be a SparkSession"),
        ({"script": "absent.py"}, "absent.py"),
        ({"script": io.BytesIO(b"\n\ndef (")}, "not valid Python.*line 3"),
    ],
)
def test_bad_script_options(options, message):
    with pytest.raises(SparkTFError, match=message):
        sparktf.run_tensorflow_script(**{"script": io.StringIO(""), "n_workers": 1} | options)


def test_bad_function_options():
    with pytest.raises(SparkTFError, match="use run_tensorflow_script"):
        sparktf.run("train.py", num_workers=1)
    with pytest.raises(SparkTFError, match="no option np"):
        sparktf.run(print, num_workers=1, np=2)
    with pytest.raises(SparkTFError, match="args must be"):
        sparktf.run(print, num_workers=1, args="text")
