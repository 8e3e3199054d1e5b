"""Draws docs/performance.svg from the first table of docs/performance.md."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
ROW = re.compile(r"^\| ([^|]+) \| ([^|]+) \|.*\| ([\d.]+)x \|$", re.M)

rows = ROW.findall((DOCS / "performance.md").read_text().replace("`", ""))[::-1]
matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparktf"})
figure = Figure(figsize=(9, 0.9 + 0.32 * len(rows)), layout="constrained")
panel = figure.subplots()
ratios = [float(ratio) for *_, ratio in rows]
labels = [f"{measure}: {peer}" for measure, peer, _ in rows]
bars = panel.barh(labels, [ratio - 1 for ratio in ratios], left=1, log=True)
panel.bar_label(bars, [f"{ratio}x" for *_, ratio in rows], padding=3)
panel.set_xticks([0.5, 1, 2, 5], ["0.5x", "1x", "2x", "5x"])
panel.set_xlim(0.5, 1.3 * max(ratios))
panel.axvline(1, color="black", linewidth=0.8)
panel.minorticks_off()
panel.set_xlabel("sparktf's speed over the other's, on two cores (log scale)")
panel.spines[["top", "right"]].set_visible(False)
figure.savefig(DOCS / "performance.svg", metadata={"Date": None, "Creator": None})
