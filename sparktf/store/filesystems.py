"""Opens, in Python, the file system that a URI names in Spark's spelling."""

import os
from collections.abc import Mapping
from contextlib import suppress

from pyarrow import fs

from sparktf.store.azure import encryption_settings, open_azure
from sparktf.store.failures import is_below_own_directory
from sparktf.store.files import Files
from sparktf.store.gcs import open_gcs
from sparktf.store.hdfs import open_hdfs
from sparktf.store.other_schemes import FsspecFiles
from sparktf.store.s3 import open_s3
from sparktf.store.unsupported_settings import read_only_for

DBFS_MOUNT = "/dbfs"
_S3 = ("s3", "s3a", "s3n")
_AZURE = ("abfs", "abfss", "wasb", "wasbs")


class _Mounted(Files):
    def __init__(self, mount: str = "") -> None:
        super().__init__(fs.LocalFileSystem(), mount)

    def info(self, path: str) -> fs.FileInfo:
        found = super().info(path)
        if found.type == fs.FileType.NotFound:
            self._check_parents(path)
        return found

    def names(self, path: str) -> list[str]:
        found = super().names(path)
        if not found:
            self._check_parents(path)
        return found

    def _check_parents(self, path: str) -> None:
        """Raises if a parent of a path in sparktf's own directories is not a directory.

        pyarrow takes ENOTDIR for "not found".
        """
        if is_below_own_directory(path):
            with suppress(FileNotFoundError):
                os.stat(self._at(path))

    def make_directory(self, path: str, private: bool) -> None:
        os.makedirs(self._at(path), mode=0o700 if private else 0o777, exist_ok=True)

    def owner(self, path: str) -> str:
        return f"with id {os.stat(self._at(path)).st_uid}"


def open_files(root: str, settings: Mapping[str, str]) -> Files:
    """Opens the file system of `root`: a scheme and an authority, or "" for the local one."""
    scheme, _, authority = root.partition("://")
    if not root:
        return _Mounted()
    if scheme == "dbfs":
        if not os.path.isdir(DBFS_MOUNT):
            raise ValueError(f"DBFS is not mounted at {DBFS_MOUNT}, so give a path under /Volumes")
        return _Mounted(DBFS_MOUNT)
    if scheme in ("hdfs", "viewfs"):
        return open_hdfs(root, settings)
    if scheme in _S3:
        return open_s3(authority, settings)
    if scheme == "gs":
        return open_gcs(authority, settings)
    if scheme in _AZURE and hasattr(fs, "AzureFileSystem"):  # since pyarrow 16
        return open_azure(scheme, authority, settings)
    protective = encryption_settings(authority, settings) if scheme in _AZURE else []
    return read_only_for(FsspecFiles(root, settings), protective)
