"""What sparktf relies on in every store."""

import zipfile
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparktf.store.failures import NotFoundError


def check_store(root):
    directory = root / "a b+c=d%20é#1"
    assert not directory.exists()
    assert directory.children() == []
    directory.make_directory()
    directory.make_directory()

    file = directory / "file"
    for content in [b"", b"first", b"second"]:
        file.write(content)
        assert (file.read(), file.size()) == (content, len(content))
    assert file.modified() > 1e9
    assert directory.is_directory()
    assert root.children() == [directory]

    def write_half(sink):
        sink.write(b"half")
        assert directory.children() == [file]
        assert file.read() == b"second"
        raise KeyboardInterrupt

    for target in [file, directory / "new"]:
        with pytest.raises(KeyboardInterrupt):
            target.write_with(write_half)
    assert directory.children() == [file]
    assert file.read() == b"second"

    # Both formats are read from their ends.
    table = pa.table({"x": range(300_000)})
    file.write_with(lambda sink: pq.write_table(table, sink, row_group_size=100_000))
    with file.reading(buffered=False) as source:
        assert pq.ParquetFile(source).read_row_group(2) == table.slice(200_000)
    file.write_with(_write_zip)
    with file.reading() as source, zipfile.ZipFile(source) as archive:
        assert archive.read("entry") == b"text"

    with pytest.raises(NotFoundError, match=r"Cannot read .*absent"):
        (directory / "absent").read()
    (directory / "absent").remove()
    (directory / "absent").remove_file()
    file.remove()
    assert not file.exists()
    file.write(b"again")
    directory.remove()
    assert root.children() == []


def check_files_are_whole_or_absent(root, count=30):
    """While another thread writes new files and replaces an old one."""
    root.make_directory()
    (root / "replaced").write(b"content")

    def write():
        for index in range(count):
            (root / f"{index:03d}").write(b"content")
            (root / "replaced").write(b"content")

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        while not writing.done():
            for file in root.children()[-3:]:
                assert file.read() == b"content"
        writing.result()
    root.remove()


def _write_zip(sink):
    with zipfile.ZipFile(sink, "w") as archive:
        archive.writestr("entry", "text")
