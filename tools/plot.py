"""Draws the benchmark's speed-ups over the fastest peer. Needs matplotlib.

tools/plot.py docs/results/h200.json docs/results/h200.svg
"""

import json
import sys
from pathlib import Path

import matplotlib.pyplot as plt

COLORS = {"auto": "#1f5fa8", "xla": "#7fb2e5", "cusolvermp": "#e0a030"}


def main(source: Path, target: Path) -> None:
    report = json.loads(source.read_text())
    rows = [row for row in report["results"] if row["seconds"]]
    jobs = list(dict.fromkeys(row["job"] for row in rows if row["ours"]))
    best = {
        job: min(row["seconds"] for row in rows if row["job"] == job and not row["ours"])
        for job in jobs
    }
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "fixed"}
    figure, axes = plt.subplots(figsize=(7, 1 + 0.45 * len(jobs)), layout="constrained")
    for place, (engine, color) in enumerate(COLORS.items()):
        mine = [row for row in rows if row["contender"] == engine]
        heights = [jobs.index(row["job"]) + 0.27 * (place - 1) for row in mine]
        ratios = [best[row["job"]] / row["seconds"] for row in mine]
        axes.bar_label(
            axes.barh(heights, ratios, 0.27, color=color, label=engine), fmt=" %.2f", size=7
        )
    axes.axvline(1, color="black", linewidth=0.8, zorder=0)
    axes.set_yticks(range(len(jobs)), jobs)
    axes.set(xlabel="speed, as a multiple of the fastest peer's", title=report["device"])
    axes.margins(0.08, 0.01)
    axes.invert_yaxis()
    axes.legend(title="engine", loc="center right")
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
