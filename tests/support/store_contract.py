"""What sparktf relies on in every store."""

import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparktf.store.location import StoreError


def check_store(root):
    directory = root / "a b+c=d%20é#1"
    assert not directory.exists()
    assert directory.children() == []
    directory.make_directory()
    directory.make_directory()
    assert directory.exists()
    assert root.children() == [directory]

    file = directory / "file"
    for content in [b"", b"first", b"second"]:
        file.write(content)
        assert (file.read(), file.size()) == (content, len(content))
    assert file.modified() > 1e9

    for target in [file, directory / "new"]:
        with pytest.raises(KeyboardInterrupt), target.writing() as sink:
            sink.write(b"half")
            assert directory.children() == [file]
            raise KeyboardInterrupt
    assert directory.children() == [file]
    assert file.read() == b"second"

    # Both formats are read from their ends.
    table = pa.table({"x": range(300_000)})
    with file.writing() as sink:
        pq.write_table(table, sink, row_group_size=100_000)
    with file.reading() as source:
        assert pq.ParquetFile(source).read_row_group(2) == table.slice(200_000)
    with file.writing() as sink, zipfile.ZipFile(sink, "w") as archive:
        archive.writestr("entry", "text")
    with file.reading() as source, zipfile.ZipFile(source) as archive:
        assert archive.read("entry") == b"text"

    with pytest.raises(StoreError, match=r"Cannot read .*absent"):
        (directory / "absent").read()
    (directory / "absent").remove()
    file.remove()
    assert directory.exists()
    file.write(b"again")
    directory.remove()
    assert root.children() == []
