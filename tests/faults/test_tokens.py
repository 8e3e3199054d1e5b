"""Delegation tokens on their way to the workers. tests/cluster/test_kerberos.py has real ones."""

import os
import time
from pathlib import Path

import pytest

from sparktf import _store_access
from sparktf.cluster.protocol import Resources
from sparktf.store.failures import NoTokenError
from tests.support.plain_jobs import launch_job

FIRST, RENEWED = "the-first-tokens", "the-renewed-tokens"


@pytest.fixture
def expired(tmp_path, monkeypatch):
    """Spark renews the tokens once this file exists."""
    file = tmp_path / "expired"
    monkeypatch.setattr(_store_access, "_tokens", "")
    monkeypatch.setattr(_store_access, "_token_source", lambda: RENEWED if file.exists() else FIRST)
    monkeypatch.setattr(_store_access, "_tokens_checked", -float("inf"))
    return file


def test_a_running_worker_gets_new_ones_that_nobody_else_can_see(spark, tmp_path, expired):
    def job(worker):
        first = _store_access.tokens()
        expired.touch()
        deadline = time.monotonic() + 60
        while _store_access.tokens() == first and time.monotonic() < deadline:
            time.sleep(0.05)
        places = [*tmp_path.glob("store/*/*/flags/*"), *tmp_path.glob("store/*/job-*")]
        places += [*worker.scratch.iterdir(), Path("/proc/self/cmdline")]
        seen = [each.read_bytes() for each in places] + list(os.environb.values())
        return first, _store_access.tokens(), [each.name for each in places], b"".join(seen)

    ((first, last, names, seen),) = launch_job(spark, tmp_path / "store", job, Resources(), None)

    assert (first, last) == (FIRST, RENEWED) and "tokens-1" in names
    assert FIRST.encode() not in seen and RENEWED.encode() not in seen


def test_a_task_that_starts_too_late_for_its_tokens_costs_no_retry(
    spark, tmp_path, expired, monkeypatch
):
    def late_task(attempt, *arguments):
        from sparktf.cluster.task import run_task

        if _store_access.tokens() == RENEWED:
            return run_task(attempt, *arguments)
        expired.touch()
        deadline = time.monotonic() + 60
        while not attempt.tokens(1).exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        raise NoTokenError(NoTokenError.advice)

    monkeypatch.setattr("sparktf.cluster.launcher.run_task", late_task)
    arguments = lambda worker: _store_access.tokens(), Resources(max_retries=0), None

    assert launch_job(spark, tmp_path / "store", *arguments) == [RENEWED]
