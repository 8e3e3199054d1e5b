import sys
from contextlib import closing

import pytest

from sparktf.engine import progress


def show(verbose):
    with closing(progress.Progress(3, verbose)) as shown:
        base = {"steps": 10, "logs": {"accuracy": 0.5, "loss": 1.25, "f1": [0.1]}}
        shown.show(base | {"point": "begin", "epoch": 0, "step": 0, "rows": 0, "seconds": 5})
        for epoch in range(3):
            done = {"rows": 2000 * (epoch + 1), "seconds": 7 + 2 * epoch}
            shown.show(base | {"point": "epoch", "epoch": epoch, "step": 10} | done)


@pytest.mark.parametrize(("verbose", "epochs"), [(0, []), (1, [3]), (2, [1, 2, 3])])
def test_a_log_file_gets_a_few_whole_lines(capsys, verbose, epochs):
    show(verbose)
    assert capsys.readouterr().err.splitlines() == [
        f"Epoch {epoch}/3: 1,000 rows/s, 00:0{6 - 2 * epoch} left, loss=1.25, accuracy=0.5"
        for epoch in epochs
    ]


def test_the_number_of_workers_is_shown_where_it_can_change(capsys):
    shown = progress.Progress(2, 2, most_workers=4)
    for epoch, workers in enumerate([1, 3]):
        base = {"steps": 10, "logs": {}, "epoch": epoch, "workers": workers}
        shown.show(base | {"point": "begin", "step": 0, "rows": 0, "seconds": 0})
        shown.show(base | {"point": "epoch", "step": 10, "rows": 100, "seconds": 2})
    assert capsys.readouterr().err.splitlines() == [
        "Epoch 1/2: 1 of 4 workers, 50 rows/s, 00:02 left",
        "Resuming after 1 epochs and 0 steps, with 3 of 4 workers.",
        "Epoch 2/2: 3 of 4 workers, 50 rows/s, 00:00 left",
    ]


def test_a_terminal_gets_one_bar(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_screen", lambda: sys.stderr)
    show(1)
    text = capsys.readouterr().err
    assert text.count("\n") == 1
    assert "\rEpoch 2/3  67%|" in text
