"""Overwrites on the local file system, with SIGKILL at each write."""

import pytest

from sparktf.model.saved import replacing
from sparktf.store.location import Location
from tests.support import overwrites


@pytest.fixture
def root(tmp_path):
    return Location.parse(str(tmp_path / "root"))


def test_a_saved_model(spark, root):
    overwrites.check_saving(root)


def test_an_exported_file(root):
    overwrites.check_exporting_a_file(root)


@pytest.mark.parametrize("can_swap", [True, False])
def test_an_exported_saved_model(root, tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(replacing, "_RENAME_EXCHANGE", 1 << 20)
    overwrites.check_exporting_a_saved_model(root, tmp_path, can_swap)
