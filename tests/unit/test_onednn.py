"""Workers use oneDNN wherever it is faster, unless the user says otherwise."""

import pytest

from sparktf.cluster import environment

NAME = "TF_ENABLE_ONEDNN_OPTS"


@pytest.mark.parametrize(
    ("flags", "inherited", "expected"),
    [("sse2 avx avx2", {}, "1"), ("sse2 avx avx2", {NAME: "0"}, "0"), ("fp asimd", {}, None)],
)
def test_it_is_on_with_avx2(monkeypatch, flags, inherited, expected):
    monkeypatch.setattr(environment.Path, "read_text", lambda _: f"flags : {flags}\n")
    monkeypatch.setattr(environment, "cpu_defaults", environment.cpu_defaults.__wrapped__)

    assert environment.library_environment(inherited, (), cpus=1).get(NAME) == expected
