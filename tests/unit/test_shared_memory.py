import os
import threading

import numpy as np
import pytest

from sparktf.exchange import shared_memory
from tests.support.fake_workers import on_fake_workers


def on_workers(size, work):
    def on_worker(workers):
        found = shared_memory.on_each_machine(workers)
        return work(workers.rank, found and found[0])

    return on_fake_workers(size, on_worker)


@pytest.mark.parametrize("size", [2, 3, 7])
def test_every_worker_gets_the_same_sums_and_rows(size):
    random = np.random.default_rng(0)
    shapes = [(), (0,), (3, 5), (700_001,), *[(length,) for length in range(1, 300)]]
    dtypes = random.choice(["float32", "float64", "int64"], len(shapes))
    rounds = [
        random.normal(0, 1e4, (size, *shape)).astype(dtype)
        for shape, dtype in zip(shapes, dtypes, strict=True)
    ]

    def work(rank, shared):
        return [(shared.sum(each[rank]), shared.gather(each[rank].ravel())) for each in rounds]

    for found in on_workers(size, work):
        for given, (total, rows) in zip(rounds, found, strict=True):
            np.testing.assert_array_equal(total, sum(given), strict=True)
            np.testing.assert_array_equal(rows, given.reshape(size, given[0].size), strict=True)


def test_workers_on_different_machines_share_nothing(monkeypatch):
    monkeypatch.setattr(shared_memory, "machine_identity", threading.get_ident)

    assert on_workers(3, lambda rank, shared: shared) == [None] * 3


def test_all_do_without_if_one_may_not_open_the_files(monkeypatch):
    refusals, real = [PermissionError()], os.open

    def open_but_once(*arguments):
        if refusals:
            raise refusals.pop()
        return real(*arguments)

    monkeypatch.setattr(os, "open", open_but_once)

    assert on_workers(3, lambda rank, shared: shared) == [None] * 3
