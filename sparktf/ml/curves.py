"""Learning curves: a panel for each metric, with its training and validation values by epoch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sparktf._arithmetic import ceil_div
from sparktf.errors import SparkTFError, missing_extra

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COLUMNS = 3
_MOST_MARKED_EPOCHS = 30
# The prefix in the history, the label, the colour and the line.
_SERIES = (("", "training", "tab:blue", "-"), ("val_", "validation", "tab:orange", "--"))


def plot(history: Mapping[str, list[Any]]) -> "Figure":
    names = [name for name in history if not name.startswith("val_") or name[4:] not in history]
    if not names:
        raise SparkTFError("This model has no history to plot: it was not trained by sparktf.")
    try:
        from matplotlib import pyplot
    except ImportError:
        raise missing_extra("Plots need matplotlib", "plot") from None
    columns = min(len(names), _MOST_COLUMNS)
    rows = ceil_div(len(names), columns)
    figure = pyplot.figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    # Left open, it would appear twice in a notebook: as pyplot's figure and as the cell's value.
    pyplot.close(figure)
    for index, name in enumerate(sorted(names, key=lambda name: name != "loss")):
        _draw(figure.add_subplot(rows, columns, index + 1), name, history)
    return figure


def _draw(panel: Any, name: str, history: Mapping[str, list[Any]]) -> None:
    for prefix, label, colour, line in _SERIES:
        if values := history.get(prefix + name):
            # A metric with a value for each class gets a line for each.
            points = np.asarray(values, float).reshape(len(values), -1)
            marker = "." if len(values) <= _MOST_MARKED_EPOCHS else ""
            epochs = range(1, len(values) + 1)
            panel.plot(epochs, points, color=colour, ls=line, marker=marker)[0].set_label(label)
    panel.set_title(name, parse_math=False)
    panel.set_xlabel("epoch")
    panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    panel.grid(alpha=0.3)
    if f"val_{name}" in history:
        panel.legend(frameon=False)
