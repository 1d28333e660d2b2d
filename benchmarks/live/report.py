"""Print the results as Markdown tables, and draw the chart: uv run python -m benchmarks.live.report"""

import argparse
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.live.contenders import CONTENDERS
from benchmarks.live.labelled import HALVES
from benchmarks.live.run import LOG, read_log
from benchmarks.live.scores import auroc, precision_recall_f1

COLOURS = {"right": "#2e8b57", "wrong": "#c0392b", "failed": "#d0d0d0"}
LABELS = {"right": "right", "wrong": "valid but wrong", "failed": "failed"}
COUNTED = ("calls", "tokens", "labelled", "given", "matched", "invented")


def tallies(rows):
    """For each task set and model, each contender's counts. The tasks that people labelled come first."""
    runs = defaultdict(lambda: defaultdict(Counter))
    for row in sorted(rows, key=lambda row: list(CONTENDERS).index(row["contender"])):
        counts = {row["outcome"]: 1, "tasks": 1} | {name: row.get(name, 0) for name in COUNTED}
        runs[row["tasks"], row["model"]][row["contender"]].update(counts)
    return {key: runs[key] for key in sorted(runs, key=lambda key: (not is_labelled(key[0]), key[1], key[0]))}


def comparable(rows):
    """Contenders that ran a sample of the tasks are shown apart, beside the others on that sample."""
    ran = defaultdict(lambda: defaultdict(set))
    for row in rows:
        ran[row["tasks"], row["model"]][row["contender"]].add(row["task"])
    for row in rows:
        by_contender = ran[row["tasks"], row["model"]]
        whole, sample = set.union(*by_contender.values()), set.intersection(*by_contender.values())
        if by_contender[row["contender"]] == whole:
            yield row
        if sample != whole and row["task"] in sample:
            yield row | {"tasks": f"{row['tasks']} sample"}


def is_labelled(tasks):
    return tasks.startswith(tuple(HALVES))


def markdown(header, rows):
    lines = [["", *header], ["---", *["--:"] * len(header)], *rows]
    return "\n".join("| " + " | ".join(map(str, cells)) + " |" for cells in lines)


def labelled_table(contenders):
    rows = []
    for name, n in contenders.items():
        precision, recall, f1 = precision_recall_f1(n)
        rates = "-" if precision is None else f"{precision:.0%}", f"{recall:.0%}", f"{f1:.2f}"
        records = n["tasks"], n["right"] + n["wrong"], n["right"]
        rows.append([name, *records, *rates, n["invented"], n["calls"], f"{n['tokens']:,}"])
    header = "tasks", "valid", "right", "precision", "recall", "F1", "invented", "calls", "tokens"
    return markdown(header, rows)


def generated_table(contenders):
    rows = []
    for name, n in contenders.items():
        cost = f"{n['tokens'] // n['right']:,}" if n["right"] else "-"
        rows.append([name, n["tasks"], n["right"] + n["wrong"], n["right"], n["calls"], cost])
    return markdown(("tasks", "valid", "right", "calls", "tokens per right"), rows)


def evidence_table(fields):
    """How well each score tells right fields from wrong."""

    def by_probability(field):
        return field["probability"]

    def unfound_last(field):
        return field["null"] or field["spans"] > 0, field["probability"]

    rated = [field for field in fields if field["probability"] is not None]
    groups = {"all fields": rated, "fields that are not null": [each for each in rated if not each["null"]]}
    rows = []
    for name, group in groups.items():
        right, wrong = ([each for each in group if each["right"] is wanted] for wanted in (True, False))
        if right and wrong:
            areas = (auroc([*map(by, right)], [*map(by, wrong)]) for by in (by_probability, unfound_last))
            rows.append([name, len(right), len(wrong), *(f"{area:.2f}" for area in areas)])
    return markdown(("right", "wrong", "AUROC of `probability`", "with `spans`"), rows)


def draw(runs, path):
    from matplotlib.figure import Figure

    heights = [len(contenders) + 1 for contenders in runs.values()]
    figure = Figure(figsize=(8, 0.8 + 0.3 * sum(heights)), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False, height_ratios=heights)[:, 0]
    for axes, ((tasks, model), contenders) in zip(panels, runs.items(), strict=True):
        left = [0] * len(contenders)
        for outcome, colour in COLOURS.items():
            widths = [counts[outcome] for counts in contenders.values()]
            bars = axes.barh(list(contenders), widths, left=left, color=colour, label=LABELS[outcome])
            axes.bar_label(bars, [width or "" for width in widths], label_type="center", fontsize=8)
            left = [sum(pair) for pair in zip(left, widths, strict=True)]
        axes.set(title=f"{model}, {tasks}")
        axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, nargs="+", default=[LOG])
    parser.add_argument("--chart", type=Path, help="where to save the chart")
    args = parser.parse_args()
    rows = list(comparable([row for log in args.log for row in read_log(log)]))
    runs = tallies(rows)
    for (tasks, model), contenders in runs.items():
        table = labelled_table if is_labelled(tasks) else generated_table
        print(f"**{model}, {tasks}**\n\n{table(contenders)}\n")
        own = [
            row
            for row in rows
            if (row["tasks"], row["model"], row["contender"]) == (tasks, model, "shield-auto")
        ]
        if tasks in HALVES and (fields := [field for row in own for field in row.get("fields", ())]):
            print(f"{evidence_table(fields)}\n")
    if args.chart:
        draw(runs, args.chart)


if __name__ == "__main__":
    main()
