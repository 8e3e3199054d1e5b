"""HDFS through Hadoop's libhdfs where a host has it, and through hdfs-native where it has not.

hdfs-native's own fsspec file system will not do: it cuts a path at "#" or "?", brings a removed
parent directory back on a write, and raises RuntimeErrors that hold Java stack traces.
"""

import glob
import io
import logging
import os
import re
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import util
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from sparktf import _store_access
from sparktf.errors import missing_extra
from sparktf.store.files import Files
from sparktf.store.ranged_file import RangedFile
from sparktf.store.token_file import showing_tokens

_LOG = logging.getLogger("sparktf")
_BUFFER_BYTES = 1 << 20
_OWN_SETTINGS = ("fs.viewfs.", "dfs.", "hadoop.security.auth")


def open_hdfs(root: str, settings: Mapping[str, str]) -> Files:
    conf = {name: value for name, value in settings.items() if name.startswith(_OWN_SETTINGS)}
    # Without Kerberos a container runs as YARN's own account, and Spark acts as the submitter.
    if "SPARK_USER" in os.environ and conf.get("hadoop.security.authentication") != "kerberos":
        os.environ.setdefault("HADOOP_USER_NAME", os.environ["SPARK_USER"])
    problem = "it has no libhdfs"
    if _has_libhdfs():
        try:
            return _Libhdfs(root, conf)
        except (OSError, subprocess.SubprocessError) as error:
            problem = f"libhdfs does not work ({error})"
            _LOG.info("Using hdfs-native, because %s.", problem)
    try:
        return _Native(root, conf)
    except ImportError:
        raise missing_extra(
            f"Python on {socket.gethostname()} cannot reach HDFS: {problem}", "yarn"
        ) from None


def _has_libhdfs() -> bool:
    """Whether libhdfs is in one of the places where pyarrow looks for it."""
    home = os.environ.get("HADOOP_HOME")
    places = [os.environ.get("ARROW_LIBHDFS_DIR"), home and f"{home}/lib/native", home]
    places += os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)
    return any(glob.glob(f"{glob.escape(place)}/libhdfs.*") for place in places if place)


class _Libhdfs(Files):
    def __init__(self, root: str, conf: dict[str, str]) -> None:
        _complete_classpath()
        parts = urlsplit(root)
        host = f"{parts.scheme}://{parts.netloc.partition(':')[0]}" if parts.netloc else "default"
        # Zeros leave these to the cluster's configuration.
        options = {"port": parts.port or 0, "replication": 0}
        super().__init__(fs.HadoopFileSystem(host, extra_conf=conf, **options))
        # pyarrow has no chmod.
        strict = {**conf, "fs.permissions.umask-mode": "077"}
        self._private = fs.HadoopFileSystem(host, extra_conf=strict, **options)
        self._root, self._conf = root, conf
        # Its JVM has only the tokens that the container started with. hdfs-native takes new ones.
        if _store_access.tokens() and util.find_spec("hdfs_native"):
            self._check_answers()

    def info(self, path: str) -> fs.FileInfo:
        found = super().info(path)
        if found.type != fs.FileType.NotFound:
            return found
        self._check_answers()
        return super().info(path)

    def names(self, path: str) -> list[str]:
        if found := super().names(path):
            return found
        self._check_answers()
        return super().names(path)

    def _check_answers(self) -> None:
        """Raises unless the NameNode answers.

        pyarrow reports every failure as "not found". If the root is found, there was no failure.
        """
        if super().info("/").type == fs.FileType.NotFound:
            advice = (
                "If libhdfs's tokens have expired, install sparktf's `yarn` extra on every host"
            )
            is_secured = bool(_store_access.tokens())
            raise OSError("the NameNode does not answer" + (f". {advice}" if is_secured else ""))

    def remove_file(self, path: str) -> None:
        with self._ignoring_absence(path):
            super().remove_file(path)

    def remove_directory(self, path: str) -> None:
        with self._ignoring_absence(path):
            super().remove_directory(path)

    @contextmanager
    def _ignoring_absence(self, path: str) -> Iterator[None]:
        """Ignores an OSError in the block if `path` does not exist.

        libhdfs reports the removal of what is not there as a plain I/O error.
        """
        try:
            yield
        except OSError:
            if self.info(path).type != fs.FileType.NotFound:
                raise

    def make_directory(self, path: str, private: bool) -> None:
        (self._private if private else self._arrow).create_dir(path)

    def owner(self, path: str) -> str:
        return owner_by_shell(self._root + path, self._conf)


def owner_by_shell(uri: str, conf: Mapping[str, str]) -> str:
    """Asks Hadoop's shell for the owner of a file, which pyarrow does not tell.

    The shell needs only what libhdfs does: Java and jars.
    """
    java = os.path.join(os.environ["JAVA_HOME"], "bin", "java")
    options = [f"-D{name}={value}" for name, value in conf.items()]
    not_a_pattern = re.sub(r"[*?{}\[\]]", r"\\\g<0>", uri)
    classpath = os.pathsep.join(filter(None, map(os.getenv, ("HADOOP_CONF_DIR", "CLASSPATH"))))
    shell = [java, "-cp", classpath, "org.apache.hadoop.fs.FsShell"]
    command = [*shell, *options, "-stat", "%u", not_a_pattern]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    if result.returncode:
        raise OSError(result.stderr.partition("\n\tat ")[0])
    return result.stdout.split()[-1]


def _complete_classpath() -> None:
    """Sets up the environment of the JVM that libhdfs starts, which must find Hadoop's jars."""
    hadoop = os.path.join(os.environ.get("HADOOP_HOME", ""), "bin", "hadoop")
    if "hadoop-common" not in os.environ.get("CLASSPATH", "") and os.path.isabs(hadoop):
        command = [hadoop, "classpath", "--glob"]
        os.environ["CLASSPATH"] = subprocess.check_output(command, text=True, timeout=60).strip()
    # By default that JVM may take a quarter of the host's memory, inside a small container.
    os.environ.setdefault("LIBHDFS_OPTS", "-Xmx256m")


class _Native(Files):
    def __init__(self, root: str, conf: dict[str, str]) -> None:
        from hdfs_native import Client

        with _as_os_error():
            self._client = Client(None if root.endswith("://") else root, conf)

    def info(self, path: str) -> fs.FileInfo:
        try:
            with _as_os_error():
                status = self._client.get_file_info(path)
        except FileNotFoundError:
            return fs.FileInfo(path, fs.FileType.NotFound)
        kind = fs.FileType.Directory if status.isdir else fs.FileType.File
        return fs.FileInfo(
            path, kind, mtime_ns=status.modification_time * 10**6, size=status.length
        )

    def owner(self, path: str) -> str:
        with _as_os_error():
            return str(self._client.get_file_info(path).owner)

    def names(self, path: str) -> list[str]:
        try:
            with _as_os_error():
                return [each.path.rpartition("/")[2] for each in self._client.list_status(path)]
        except FileNotFoundError:
            return []

    def make_directory(self, path: str, private: bool) -> None:
        with _as_os_error():
            self._client.mkdirs(path, 0o700 if private else 0o755, create_parent=True)

    def remove_file(self, path: str) -> None:
        self.remove_directory(path)

    def remove_directory(self, path: str) -> None:
        with _as_os_error():
            self._client.delete(path, recursive=True)

    def move(self, source: str, destination: str) -> None:
        with _as_os_error():
            self._client.rename(source, destination, overwrite=True)

    @contextmanager
    def reading(self, path: str) -> Iterator[RangedFile]:
        with _as_os_error():
            file = self._client.read(path)
        yield RangedFile(len(file), _as_os_error()(file.read_range))

    @contextmanager
    def writing(self, path: str) -> Iterator[pa.NativeFile]:
        from hdfs_native import WriteOptions

        # A late task must not bring back a workspace that the driver has removed.
        options = WriteOptions(create_parent=False, overwrite=True)
        with _as_os_error():
            stream = _Stream(self._client.create(path, options))
        with io.BufferedWriter(stream, _BUFFER_BYTES) as buffered:
            yield pa.PythonFile(buffered, mode="w")


class _Stream(io.RawIOBase):
    """hdfs-native's file for writing, with the errors of a Python file."""

    def __init__(self, file: Any) -> None:
        self._file, self._position = file, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def write(self, data: Any) -> int:
        with _as_os_error():
            count = self._file.write(bytes(data))
        self._position += count
        return count

    def close(self) -> None:
        if not self.closed:
            super().close()
            with _as_os_error():
                self._file.close()


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        with showing_tokens():
            yield
    except RuntimeError as error:
        # The NameNode's errors come with a Java stack trace.
        reason = str(error).partition("\n")[0].partition("\\n")[0]
        kind = FileNotFoundError if "FileNotFoundException" in reason else OSError
        raise kind(reason) from None
