"""A forked worker is as good as a new one, and the warm process is never in the way.

Most tests preload a small library of their own in place of TensorFlow.
"""

import json
import logging
import os
import random
import signal
import socket
import sys
import time
import uuid
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil
import pytest

import sparktf
from sparktf import SparkTFError, _store_access
from sparktf.cluster.protocol import Resources
from sparktf.cluster.warm.plan import WarmPlan
from sparktf.cluster.warm.protocol import Request, SocketLocation
from tests.support.models import dense, frame_of, quiet, table
from tests.support.plain_jobs import launch_job
from tests.support.processes import is_running
from tests.support.servers import wait_until

LIBRARY = """
import time
try:
    import {name}_extra as extra
except ImportError:
    extra = None
VERSION, calls = {version!r}, []
def load():
    {load}
"""


class Library:
    """A module on the driver's path, and so on the workers', that a warm process imports."""

    def __init__(self, spark, folder):
        self.spark, self.folder, self.name = spark, folder, f"library_{uuid.uuid4().hex}"
        self.write()

    def write(self, version="first", load="pass", folder=None):
        source = LIBRARY.format(name=self.name, version=version, load=load)
        Path(folder or self.folder, f"{self.name}.py").write_text(source)

    def run(self, function, workers=1, **resources):
        """Gives what `function(library)` returns on each worker, and the workers' one parent."""
        name, wanted = self.name, Resources(workers, **resources)

        def job(worker):
            return os.getppid(), function(import_module(name))

        warm = WarmPlan.of(self.spark, wanted, f"{name}:load")
        found = launch_job(self.spark, self.folder / "store", job, wanted, warm)
        (parent,) = {parent for parent, _ in found}
        return [result for _, result in found], parent

    def warm_process(self):
        return psutil.Process(self.run(lambda library: None)[1])


@pytest.fixture
def library(spark, tmp_path, monkeypatch, caplog):
    monkeypatch.syspath_prepend(tmp_path)
    caplog.set_level(logging.INFO, "sparktf")
    return Library(spark, tmp_path)


def starts(caplog):
    """How each worker started, since the last call."""
    found = [line.partition(" started ")[2] for line in caplog.messages if " started " in line]
    caplog.clear()
    return found


def test_each_worker_is_a_fresh_process(library, caplog, monkeypatch):
    monkeypatch.setattr(_store_access, "_settings", {"fs.s3a.secret.key": "hush-hush"})

    def look_and_spoil(library):
        library.calls.append(1)
        sys.stdout.reconfigure(errors="replace")
        seen = [len(library.calls), os.getcwd(), os.environ.get("SPOILT"), sys.stdin.read()]
        seen += [os.getsid(0) == os.getpid(), dict(_store_access.current())]
        seen += ["hush" in str(os.environ), len(psutil.Process().net_connections("all"))]
        os.chdir("/")
        os.environ["SPOILT"] = "yes"
        return seen, (os.getpid(), random.random(), np.random.rand())

    (first, parent), (second, same) = (library.run(look_and_spoil, 2) for _ in range(2))

    assert (starts(caplog), parent) == (["warm."] * 4, same)
    alike, own = zip(*first, *second, strict=True)
    directory = psutil.Process(parent).cwd()
    assert list(alike) == [[1, directory, None, "", True, _store_access.current(), False, 0]] * 4
    assert [len(set(values)) for values in zip(*own, strict=True)] == [4, 4, 4]
    assert "hush" not in str(psutil.Process(parent).environ())


def test_a_warm_worker_starts_with_what_a_cold_one_would(library, set_conf, caplog):
    def surroundings(library):
        signals = [str(signal.getsignal(each)) for each in signal.valid_signals()]
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return variables, set(sys.path), signals, sys.stdout.encoding, sys.stderr.errors

    library.run(surroundings, threads=1)
    warm = library.run(surroundings, threads=2)[0]
    set_conf("spark.sparktf.warmSeconds", 0)

    assert library.run(surroundings, threads=2)[0] == warm
    assert warm[0][0]["TF_NUM_INTRAOP_THREADS"] == warm[0][0]["OMP_NUM_THREADS"] == "2"
    assert starts(caplog) == ["warm.", "warm.", "cold, because warm workers are off for this job."]


def test_the_users_code_is_never_stale(spark, library, tmp_path):
    def value_of(name):
        values, parent = library.run(lambda library: import_module(name).VALUE)
        parents.add(parent)
        return values[0]

    parents = set()
    for value in (1, 22):
        (tmp_path / "edited_module.py").write_text(f"VALUE = {value}")
        assert value_of("edited_module") == value
    (tmp_path / "files").mkdir()
    (tmp_path / "files/added_module.py").write_text("VALUE = 3")
    with zipfile.ZipFile(tmp_path / "files/added.zip", "w") as archive:
        archive.writestr("added_package/__init__.py", "VALUE = 4")
    for file in (tmp_path / "files").iterdir():
        spark.sparkContext.addPyFile(str(file))

    assert (value_of("added_module"), value_of("added_package")) == (3, 4)
    assert len(parents) == 1


def test_a_changed_library_gets_a_new_warm_process(library, tmp_path, monkeypatch, caplog):
    def seen():
        found, parent = library.run(lambda library: (library.VERSION, bool(library.extra)))
        parents.append(parent)
        return found[0]

    parents = []
    assert seen() == ("first", False)
    library.write("upgraded")
    assert seen() == ("upgraded", False)
    (tmp_path / f"{library.name}_extra.py").touch()
    assert seen() == ("upgraded", True)
    (tmp_path / "ahead").mkdir()
    library.write("shadowing", folder=tmp_path / "ahead")
    monkeypatch.syspath_prepend(tmp_path / "ahead")
    assert seen() == ("shadowing", True)

    assert starts(caplog) == ["warm."] * 4
    wait_until(lambda: [each for each in parents if is_running(each)] == parents[-1:], "their end")


def test_a_worker_outlives_the_warm_process_and_the_next_gets_a_new_one(library, caplog):
    def kill_parent_and_go_on(library):
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(0.5)
        return "went on"

    def kill_both(library):
        kill_parent_and_go_on(library)
        os.kill(os.getpid(), signal.SIGKILL)

    assert library.run(kill_parent_and_go_on)[0] == ["went on"]
    with pytest.raises(SparkTFError, match=r"^Rank 0 on \S+ ended, as did the warm process"):
        library.run(kill_both)
    assert starts(caplog) == ["warm."] * 2


def test_a_frozen_warm_process_is_passed_over(library, caplog):
    frozen = library.warm_process()
    frozen.suspend()
    try:
        library.run(lambda library: None)
    finally:
        frozen.resume()

    assert library.warm_process() != frozen
    assert starts(caplog) == ["warm.", "cold, because the warm process does not answer.", "warm."]
    wait_until(lambda: not is_running(frozen.pid), "its end", 10)


@pytest.mark.parametrize(
    ("load", "reason"),
    [
        ("raise RuntimeError('it has started')", "RuntimeError: it has started"),
        ("import os; os._exit(1)", "the warm process has ended"),
    ],
)
def test_workers_start_cold_if_no_process_gets_warm(library, caplog, load, reason):
    library.write(load=load)
    for _ in range(2):
        assert library.run(lambda library: library.VERSION)[0] == ["first"]
    assert starts(caplog) == [f"cold, because {reason}."] * 2


def test_neither_slow_imports_nor_long_work_count_as_idle(library, set_conf, caplog):
    library.write(load="time.sleep(3)")
    set_conf("spark.sparktf.warmSeconds", "1.5")

    parent = library.run(lambda library: time.sleep(2), timeout=2)[1]

    assert starts(caplog) == ["warm."]
    assert is_running(parent)
    wait_until(lambda: not is_running(parent), "its end", 10)
    set_conf("spark.sparktf.warmSeconds", "long")
    with pytest.raises(SparkTFError, match="warmSeconds must be a number of seconds"):
        library.run(print)


def test_it_has_no_port_and_serves_only_its_executors_tasks(library, tmp_path):
    process = library.warm_process()
    place = SocketLocation(Path(process.cmdline()[4]), process.cmdline()[5])
    assert process.net_connections("inet") == []
    assert place.folder.stat().st_mode & 0o077 == 0

    request = Request(str(tmp_path), 0, {"PYTHONPATH": ""}, "/", 600)
    with socket.socket(socket.AF_UNIX) as stranger, place.address() as address:
        stranger.connect(address)
        with suppress(ConnectionError):  # it hangs up, before the request or after
            request.send(stranger, [0, 1, 2])
            assert stranger.recv(100) == b""

    assert library.warm_process() == process


@pytest.mark.usefixtures("no_workers")
def test_staging_starts_it_and_it_ends_with_its_context(spark, sessions):
    def warm_processes():
        below = psutil.Process().children(recursive=True)
        commands = {each: each.as_dict(["cmdline"])["cmdline"] or [] for each in below}
        return [
            each
            for each in below
            if "sparktf.backends.tensorflow.worker.startup:preload" in commands[each]
        ]

    with pytest.raises(SparkTFError, match="leaves none to validate"):
        quiet(dense(), validation_split=0.001).fit(frame_of(spark, table(), 3))

    (process,) = warm_processes()
    sessions.stop()
    wait_until(lambda: not is_running(process.pid), "its end", 30)


def test_tensorflow_starts_anew_in_each_fork(spark, caplog):
    def draw():
        import keras
        import tensorflow as tf

        tf.config.threading.set_inter_op_parallelism_threads(3)  # only possible before it starts
        assert keras.wrappers.SKLearnClassifier(print).get_params()
        rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
        return rank, float(tf.random.uniform([], dtype="float64")), float(keras.random.normal([]))

    with caplog.at_level(logging.INFO, "sparktf"):
        found = sparktf.run(draw, num_workers=2) + sparktf.run(draw, num_workers=2)

    ranks, *draws = zip(*found, strict=True)
    assert (starts(caplog), ranks) == (["warm."] * 4, (0, 1, 0, 1))
    assert [len(set(each)) for each in draws] == [4, 4]
