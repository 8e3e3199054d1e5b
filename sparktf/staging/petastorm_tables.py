"""Tables that are read through Petastorm.

Petastorm shards by row group and leaves the shards uneven. So it is asked for one row group at a
time, and which rows a worker uses is decided as for the default reader.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from importlib import util
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparktf.columns import arrays
from sparktf.columns.arrays import Columns, ColumnType
from sparktf.errors import SparkTFError, missing_extra
from sparktf.staging.tables import Table, naming_damage
from sparktf.store.location import Location

_UNISCHEMA_KEY = b"dataset-toolkit.unischema.v1"
_DECODED_ROWS = 256
_NUMPY_FILES = (b"\x93NUMPY", b"PK\x03\x04")  # how .npy and .npz begin


def check_installed() -> None:
    if util.find_spec("pyarrow.filesystem") is None:
        raise missing_extra(
            f'reader="petastorm" cannot work beside pyarrow {pa.__version__}, while the default '
            'reader="arrow" does. Petastorm works with pyarrow 14, NumPy 1.26 and PySpark 3.5',
            "petastorm",
        )
    if util.find_spec("petastorm") is None:
        raise missing_extra('reader="petastorm" needs Petastorm', "petastorm")


def encode_cells(array: pa.Array) -> pa.Array:
    """Serializes each cell of a nested column as bytes.

    Petastorm drops nested columns and fails on varying lengths, but it carries bytes.
    """
    if not pa.types.is_nested(array.type):
        return array
    batch = pa.record_batch([array], names=["cell"])
    cells = (batch.slice(row, 1).serialize().to_pybytes() for row in range(len(array)))
    return pa.array(cells, pa.binary())


@dataclass(frozen=True)
class StagedTable(Table):
    """A table that was staged with `encode_cells`, and is read through Petastorm."""

    arrow_types: Mapping[str, pa.DataType]

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        file, count = self.parts[part].file, len(self.parts[part].group_rows)
        for group in groups:
            with _reader("make_batch_reader", [_url(file)], group, count) as reader:
                for batch in reader:
                    yield {
                        name: _decode_cells(getattr(batch, stored), self.arrow_types[name])
                        for name, stored in self.stored_names.items()
                    }


@dataclass(frozen=True)
class UnischemaTable(Table):
    """A table that Petastorm has written, with codecs for arrays and images."""

    directory: Location

    def read(self, part: int, groups: Sequence[int]) -> Iterator[Columns]:
        counts = [len(each.group_rows) for each in self.parts]
        schema = _unischema(self.directory)
        fields = [schema.fields[name] for name in self.stored_names]
        types = {field.name: _field_type(field) for field in fields}
        for group in groups:
            number, seen = sum(counts[:part]) + group, 0
            url = _url(self.directory)
            with _reader("make_reader", url, number, sum(counts), schema_fields=fields) as reader:
                while rows := list(islice(reader, _DECODED_ROWS)):
                    seen += len(rows)
                    yield {
                        name: _to_arrow([getattr(row, name) for row in rows], kind)
                        for name, kind in types.items()
                    }
            if seen != self.parts[part].group_rows[group]:
                raise SparkTFError(
                    f"Petastorm's metadata in {self.directory} does not match the files there. "
                    "Renew it with petastorm-generate-metadata.py."
                )


def has_unischema(directory: Location) -> bool:
    file = directory / "_common_metadata"
    if not (directory.is_directory() and file.size()):
        return False
    with file.reading() as source, naming_damage(file):
        return _UNISCHEMA_KEY in (pq.read_metadata(source).metadata or {})


def encoded_arrays(file: Location, names: list[str]) -> list[str]:
    """Returns the `names` of the columns whose first cells are NumPy's files.

    Petastorm's array codecs write such cells.
    """
    if not names:
        return []
    with file.reading() as source, naming_damage(file):
        parquet = pq.ParquetFile(source)
        binary = [each.name for each in parquet.schema_arrow if each.type == pa.binary()]
        first = next(parquet.iter_batches(_DECODED_ROWS, columns=[x for x in names if x in binary]))
    cells = first.to_pydict()
    return [name for name in cells if any((x or b"").startswith(_NUMPY_FILES) for x in cells[name])]


def unischema_types(directory: Location, names: Sequence[str]) -> dict[str, ColumnType]:
    fields = _unischema(directory).fields
    for name in names:
        if name not in fields:
            raise SparkTFError(f"There is no field {name!r} in the Unischema {list(fields)}.")
    return {name: _field_type(fields[name]) for name in names}


def _unischema(directory: Location) -> Any:
    with _without_future_warnings():
        from petastorm.etl.dataset_metadata import get_schema_from_dataset_url

        return get_schema_from_dataset_url(_url(directory))


def _field_type(field: Any) -> ColumnType:
    dtype = np.dtype(np.float64 if field.numpy_dtype is Decimal else field.numpy_dtype)
    if dtype.kind not in "biufSU":
        raise SparkTFError(f"Field {field.name!r} has type {dtype}, which cannot become a tensor.")
    return ColumnType("string" if dtype.kind in "SU" else dtype.name, len(field.shape or ()))


def _to_arrow(cells: list[Any], kind: ColumnType) -> pa.Array:
    is_text = kind.dtype == "string"
    target = pa.binary() if is_text else pa.from_numpy_dtype(np.dtype(kind.dtype))
    for _ in range(kind.depth):
        target = pa.list_(target)

    def one_row(cell: Any) -> pa.Array:
        if cell is None:
            return pa.nulls(1, target)
        return arrays.nest(np.asarray(cell, object if is_text else kind.dtype)[None]).cast(target)

    return pa.concat_arrays([one_row(cell) for cell in cells])


def _decode_cells(cells: np.ndarray, kind: pa.DataType) -> pa.Array:
    if pa.types.is_nested(kind):
        schema = pa.schema([("cell", kind)])
        rows = [pa.ipc.read_record_batch(pa.py_buffer(cell), schema).column(0) for cell in cells]
        return pa.concat_arrays(rows)
    return pa.array(cells.tolist() if cells.dtype.kind in "OSU" else cells, kind)


@contextmanager
def _reader(factory: str, url: object, shard: int, shards: int, **options: Any) -> Iterator[Any]:
    check_installed()
    with _without_future_warnings():
        import petastorm

        with getattr(petastorm, factory)(
            url,
            reader_pool_type="dummy",
            shuffle_row_groups=False,
            cur_shard=shard,
            shard_count=shards,
            **options,
        ) as reader:
            yield reader


@contextmanager
def _without_future_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about its use of pyarrow's old interface
        yield


def _url(location: Location) -> str:
    return (location.root or "file://") + location.path
