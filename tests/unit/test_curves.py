import sys

import pytest

from sparktf import SparkTFError
from sparktf.ml import curves


def test_each_metric_has_a_panel_with_its_values_by_epoch(tmp_path):
    history = {
        "$^ saved$": [1, 2],
        "f1": [[0.1, 0.2], [0.3, 0.4]],
        "loss": [4, 3],
        "val_loss": [6, 5],
    }

    figure = curves.plot(history)
    figure.savefig(tmp_path / "curves.png")

    drawn = {
        panel.get_title(): [line.get_xydata().tolist() for line in panel.lines]
        for panel in figure.axes
    }
    assert list(drawn) == ["loss", "$^ saved$", "f1"]
    assert drawn["loss"] == [[[1, 4], [2, 3]], [[1, 6], [2, 5]]]
    assert drawn["f1"] == [[[1, 0.1], [2, 0.3]], [[1, 0.2], [2, 0.4]]]
    legend = figure.axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["training", "validation"]


def test_what_cannot_be_plotted_says_why(monkeypatch):
    with pytest.raises(SparkTFError, match="no history"):
        curves.plot({})
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SparkTFError, match="`plot` extra"):
        curves.plot({"loss": [1.0]})
