"""Print the results as Markdown tables, and draw the chart: uv run python -m benchmarks.live.report"""

import argparse
import math
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.live.contenders import CONTENDERS
from benchmarks.live.run import LOG, read_log

COLOURS = {"right": "#2e8b57", "wrong": "#c0392b", "failed": "#d0d0d0"}
LABELS = {"right": "right", "wrong": "valid but wrong", "failed": "failed"}


def tallies(rows):
    """For each model and task set, each contender's counts."""
    runs = defaultdict(lambda: defaultdict(Counter))
    for row in sorted(rows, key=lambda row: list(CONTENDERS).index(row["contender"])):
        counts = {row["outcome"]: 1, "tasks": 1, "calls": row["calls"], "tokens": row["tokens"]}
        runs[f"{row['model']}, {row['tasks']} tasks"][row["contender"]].update(counts)
    return dict(sorted(runs.items(), reverse=True))


def table(contenders):
    lines = ["| | tasks | valid | right | valid but wrong | calls | tokens per right |", "|---|" + "--:|" * 6]
    for name, n in contenders.items():
        cost = f"{n['tokens'] // n['right']:,}" if n["right"] else "-"
        cells = name, n["tasks"], n["right"] + n["wrong"], n["right"], n["wrong"], n["calls"], cost
        lines.append("| " + " | ".join(map(str, cells)) + " |")
    return "\n".join(lines)


def draw(runs, path):
    from matplotlib.figure import Figure

    rows = math.ceil(len(runs) / 2)
    figure = Figure(figsize=(10, 3.6 * rows), layout="constrained")
    for position, (title, contenders) in enumerate(runs.items(), 1):
        axes = figure.add_subplot(rows, 2, position)
        left = [0] * len(contenders)
        for outcome, colour in COLOURS.items():
            widths = [counts[outcome] for counts in contenders.values()]
            bars = axes.barh(list(contenders), widths, left=left, color=colour, label=LABELS[outcome])
            axes.bar_label(bars, [width or "" for width in widths], label_type="center", fontsize=8)
            left = [sum(pair) for pair in zip(left, widths, strict=True)]
        axes.set(title=title, xlabel="tasks")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, nargs="+", default=[LOG])
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    args = parser.parse_args()
    runs = tallies([row for log in args.log for row in read_log(log)])
    for title, contenders in runs.items():
        print(f"**{title}**\n\n{table(contenders)}\n")
    if args.chart:
        draw(runs, args.chart)


if __name__ == "__main__":
    main()
