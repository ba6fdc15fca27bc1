"""What unlabelled logs add to act F1, at each share of the labels.

    python -m tests.benchmarks.logs SGD sgd/
    python -m tests.benchmarks.logs MultiWOZ val.json.zip --splits hash --test test.json.zip

Each run is `actwise pretrain` at its defaults, in this process, and is scored on the test split.
Scores are added to --table, whose runs are not repeated. Then the table is printed and plotted.
Other flags go to `actwise pretrain`.
"""

import argparse
import csv
import itertools
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path

import actwise
from actwise.cli.main import parse
from tests import jobs

KL_ALONE = {"loss.tag": 0, "loss.state": 0, "second_view": "context", "dropout": 0.1}
ARMS = {
    "logs": ("With the logs", {}),
    "kl": ("With the logs, by KL alone", KL_ALONE),
    "alone": ("The labelled dialogs alone", {"labeled_share": 1}),
}
COLUMNS = ("corpus", "arm", "labeled_ratio", "seed", "act_f1", "token_nll")


def measure(args, more_flags, arm, ratio, seed):
    config, _ = parse("pretrain", ["--data", args.data, *more_flags])
    settings = config.given(), ARMS[arm][1], {"labeled_ratio": ratio, "seed": seed}
    other_data = {"data": args.test, "splits": "own"} if args.test else {}
    with tempfile.TemporaryDirectory() as run:
        jobs.train_here(run, *settings)
        return actwise.evaluate(model=run, split="test", replies=0, **other_data)


def read(table):
    """corpus → (arm, ratio) → seed → act F1"""
    scores = defaultdict(lambda: defaultdict(dict))
    for row in csv.DictReader(table.read_text().splitlines()):
        cell = scores[row["corpus"]][row["arm"], float(row["labeled_ratio"])]
        cell[int(row["seed"])] = float(row["act_f1"])
    return scores


def mean_and_spread(by_seed):
    values = list(by_seed.values())
    return statistics.mean(values), statistics.stdev(values) if values[1:] else 0.0


def show(corpus, cells):
    means = {key: mean_and_spread(cell)[0] for key, cell in cells.items()}
    for (arm, ratio), cell in sorted(cells.items(), key=lambda item: item[0][::-1]):
        line = "{} {:.1%} {}: {:.3f} ± {:.3f}".format(corpus, ratio, arm, *mean_and_spread(cell))
        alone, all_labels = means.get(("alone", ratio)), means.get(("logs", 1))
        if alone and all_labels and arm != "alone":
            line += f", {(means[arm, ratio] - alone) / (all_labels - alone):.0%} of the gap"
        print(f"{line} ({len(cell)} seeds)")


def plot(scores, file):
    from matplotlib.figure import Figure

    figure = Figure((4.2 * len(scores), 3.3), layout="constrained")
    panels = figure.subplots(1, len(scores), squeeze=False)[0]
    for panel, (corpus, cells) in zip(panels, scores.items()):
        for (arm, (label, _)), colour in zip(ARMS.items(), ("C0", "C1", "grey")):
            ratios = sorted(ratio for name, ratio in cells if name == arm and ratio < 1)
            points = [mean_and_spread(cells[arm, ratio]) for ratio in ratios]
            if arm != "kl" and ("logs", 1) in cells:  # With all labels, no logs are left.
                ratios, points = [*ratios, 1], [*points, mean_and_spread(cells["logs", 1])]
            if points:
                panel.errorbar(ratios, *zip(*points), color=colour, marker="o", label=label)
        panel.set(title=corpus, xscale="log", xlabel="Dialogs with labels", ylabel="Test act F1")
        ticks = sorted({ratio for _, ratio in cells})
        panel.set_xticks(ticks, [f"{100 * ratio:g}%" for ratio in ticks])
    max(panels, key=lambda panel: len(panel.containers)).legend(loc="lower right")
    figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus", help="Its name in the table.")
    parser.add_argument("data")
    parser.add_argument("--test", help="Default: the test split of the data.")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--ratios", nargs="+", type=float, default=[0.005, 0.02, 1])
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--table", type=Path, default=jobs.ROOT / "docs/logs.csv")
    args, more_flags = parser.parse_known_args()
    if not args.table.exists():
        args.table.write_text(",".join(COLUMNS) + "\n")

    for seed, ratio, arm in itertools.product(args.seeds, args.ratios, args.arms):
        is_known = seed in read(args.table)[args.corpus][arm, ratio]
        if not is_known and (ratio < 1 or arm == "logs"):
            found = measure(args, more_flags, arm, ratio, seed)
            row = args.corpus, arm, ratio, seed, *(f"{found[name]:.4f}" for name in COLUMNS[4:])
            with args.table.open("a") as file:
                csv.writer(file, lineterminator="\n").writerow(row)
    if scores := read(args.table):
        for corpus, cells in scores.items():
            show(corpus, cells)
        plot(scores, args.table.with_suffix(".png"))


if __name__ == "__main__":
    main()
