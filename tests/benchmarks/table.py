"""Evaluates a sweep's trials, and prints each setting's mean and standard deviation over seeds.

python -m tests.benchmarks.table SWEEP [evaluate's settings as name=value ...]
"""

import csv
import statistics
import sys
from collections import defaultdict
from pathlib import Path

import yaml

from actwise.training.evaluate import evaluate
from actwise.training.using import EvaluateConfig


def main(sweep, *words):
    settings = {name: yaml.safe_load(value) for name, value in (w.split("=", 1) for w in words)}
    table = defaultdict(lambda: defaultdict(list))
    with Path(sweep, "trials.csv").open() as file:
        for row in csv.DictReader(file):
            model = {"model": f"{sweep}/trials/{row['trial']}"}
            metrics = evaluate(EvaluateConfig.parse(settings, model))
            metrics["training_seconds"] = float(row["training_seconds"])
            for name, value in metrics.items():
                if isinstance(value, float) and "/" not in name:
                    table[row["trial"].rpartition(",seed=")[0]][name].append(value)
    for setting, metrics in table.items():
        print(setting)
        for name, values in metrics.items():
            spread = f" ± {statistics.stdev(values):.3f}" if values[1:] else ""
            print(f"  {name:22}{statistics.mean(values):9.3f}{spread}")


if __name__ == "__main__":
    main(*sys.argv[1:])
