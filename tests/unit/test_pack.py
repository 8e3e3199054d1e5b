"""tests/cluster runs a packed environment on YARN."""

import sys

import pytest

from sparktf import SparkTFError
from sparktf.pack import pack_environment


def test_what_cannot_be_packed_is_refused_before_any_work(tmp_path, monkeypatch):
    with pytest.raises(SparkTFError, match=r"must end in \.tar\.gz"):
        pack_environment(tmp_path / "environment.zip")
    with pytest.raises(SparkTFError, match="no directory"):
        pack_environment(tmp_path / "absent/environment.tar")

    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    monkeypatch.setitem(sys.modules, "venv_pack", None)
    with pytest.raises(SparkTFError, match="`yarn` extra"):
        pack_environment(tmp_path / "environment.tar")

    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    with pytest.raises(SparkTFError, match="no virtual or conda environment"):
        pack_environment(tmp_path / "environment.tar")

    assert not list(tmp_path.iterdir())
