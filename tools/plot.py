"""Draws the `auto` engine's speed-ups over the fastest peer. Needs matplotlib.

tools/plot.py docs/results/h200.json docs/results/h200.svg
"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt


def label(row: dict[str, Any]) -> str:
    return (
        f"{row['job']}, {row['dtype']}, "
        + f"{row['batch']} x " * bool(row["batch"])
        + str(row["n"])
    )


def main(source: Path, target: Path) -> None:
    report = json.loads(source.read_text())
    rows = [row for row in report["results"] if row["seconds"]]
    ours = {label(row): row["seconds"] for row in rows if row["contender"] == "auto"}
    jobs = list(ours)
    ratios = [
        min(row["seconds"] for row in rows if label(row) == job and not row["ours"]) / ours[job]
        for job in jobs
    ]
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fixed"}
    figure, axes = plt.subplots(figsize=(7, 1 + 0.25 * len(jobs)), layout="constrained")
    axes.bar_label(axes.barh(range(len(jobs)), ratios, color="#1f5fa8"), fmt=" %.2f", size=8)
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(jobs)), jobs)
    axes.set(xlabel="speed, as a multiple of the fastest peer's", title=report["device"])
    axes.margins(0.08, 0.01)
    axes.invert_yaxis()
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
