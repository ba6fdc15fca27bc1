"""Each command's wall time, start-up included, on support logs of several sizes.

python -m tests.benchmarks.commands KVRET.zip DIALOGS [DIALOGS ...]

The logs are In-Car's dialogs, repeated, as a CSV in which a fifth have states and made-up acts.
The steps are the same at every size, so what grows is all the rest.
"""

import contextlib
import csv
import functools
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.options import TaskOptions
from tests import jobs
from tests.convert.test_galaxy import released

TASK = "--task own --data logs.csv"
LINES = [
    "ingest logs.csv --out shards",
    "inspect shards",
    "pretrain --data shards --dry_run",
    "pretrain --data shards --steps 20 --out first",
    "sweep --data shards --steps 20 --grid loss.kl=0,1",
    "evaluate --model first",
    f"finetune {TASK} --model first --steps 200 --valid_every 200 --out task",
    "evaluate --model task --out predictions.json",
    f"score predictions.json {TASK} --split valid",
    "label --model task --data logs.csv --out labelled.jsonl",
    "suggest --data logs.csv --out next.csv",
    "chat --model task",
    "export --model task --out exported",
    "import GALAXY.model --out imported",
    "doctor",
]
PYTHON = "import actwise; actwise.load('task').reply('where is the nearest gas station')"


def write_logs(file, dialogs, count):
    rows = csv.writer(file)
    rows.writerow(["Ticket", "Sender", "Message", "Acts", "State"])
    for number, dialog in zip(range(count), itertools.cycle(dialogs)):
        for at, exchange in enumerate(dialog.exchanges):
            asked, answer = exchange.said
            labels = ["request" if "?" in answer else "inform", json.dumps(exchange.state)]
            rows.writerow([number, "Customer", asked if at else f"{asked} ({number})", "", ""])
            rows.writerow([number, "Agent", answer, *(("", "") if number % 5 else labels)])


def measure(folder):
    def seconds(*words):
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *words], cwd=folder, input="hi\n", capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return time.perf_counter() - began

    for line in LINES:
        yield line, seconds("-m", "actwise", *line.split())
    yield "actwise.load, and a reply", seconds("-c", PYTHON)
    for line in ("ui", "serve --model task"):
        port, began = jobs.free_port(), time.perf_counter()
        words = sys.executable, "-m", "actwise", *line.split(), "--port", port
        with jobs.server(port, *words, cwd=folder):
            jobs.wait_until(functools.partial(answers, port))
            yield line, time.perf_counter() - began


def answers(port):
    with contextlib.suppress(OSError):
        return jobs.request("GET", f"http://127.0.0.1:{port}")


def main(source, *sizes):
    dialogs = TaskCorpus.read([source], TaskOptions(task="kvret"), print).dialogs
    for size in map(int, sizes):
        with tempfile.TemporaryDirectory() as folder:
            torch.save(released(30522), Path(folder, "GALAXY.model"))
            with Path(folder, "logs.csv").open("w", newline="") as file:
                write_logs(file, dialogs, size)
            for line, took in measure(folder):
                print(f"{size:9,} dialogs {took:7.1f} s  {line}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
