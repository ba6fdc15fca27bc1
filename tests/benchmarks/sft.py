"""The speed and memory of `actwise pretrain --recipe sft`, beside TRL's SFTTrainer.

    python -m tests.benchmarks.sft SOURCE --baseline [--lora 16] [--system_tokens 300]

Both train for one epoch on the same dialogs, about 8 to a step. Other flags go to actwise.
"""

import argparse
import random
import re
import statistics
import tempfile
from pathlib import Path

from tests import jobs
from tests.benchmarks import baselines
from tests.benchmarks.step import output_of
from tests.benchmarks.tagging import read, write

DIALOGS_PER_STEP = 8
RULE = "Rule {}: confirm the date, the place and the price with the customer before you book."
TOKENS_PER_RULE = 20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("--steps", type=int, default=4, help="timed, after one to warm up")
    parser.add_argument("--lora", type=int)
    parser.add_argument("--system_tokens", type=int, default=0)
    parser.add_argument("--baseline_micro", type=int, default=2)
    baselines.add_flag(parser, "sft")
    flags, others = parser.parse_known_args()
    dialogs = random.Random(0).sample(read(flags.source), DIALOGS_PER_STEP * (flags.steps + 1) + 1)
    rules = " ".join(map(RULE.format, range(flags.system_tokens // TOKENS_PER_RULE)))
    held_out, *dialogs = ([{"role": "system", "content": rules}] * bool(rules) + d for d in dialogs)
    replies = sum(said["role"] == "assistant" for dialog in dialogs for said in dialog)
    lora = ["--lora", flags.lora] if flags.lora else []
    with tempfile.TemporaryDirectory() as folder:
        train = write(Path(folder, "train.jsonl"), dialogs)
        words = ["--data", train, "--data", write(Path(folder, "valid.jsonl"), [held_out])]
        words += [
            "--steps",
            flags.steps + 1,
            "--batch",
            replies // (flags.steps + 1),
            *lora,
            *others,
        ]
        words += ["--lr", 2e-5, "--warmup", 0, "--clip", 1]  # TRL's defaults
        ours = output_of(
            "-m", "actwise", "pretrain", "--recipe=sft", *words, "--json", env={}, cwd=folder
        )
        loss = statistics.mean(row["loss"] for row in jobs.rows(ours["run"]))
        report("actwise", ours["examples_per_second"], ours["peak_memory_gb"], loss)
        if flags.baseline:
            words = [train, "--steps", flags.steps, "--micro", flags.baseline_micro, *lora]
            theirs = output_of(flags.baseline, *words, *["--fp32"] * (ours["precision"] == "fp32"))
            loss = float(re.search(r"'train_loss': '?([0-9.]+)", theirs["log"])[1])
            report("baseline", theirs["examples_per_second"], theirs["peak_host_gb"], loss)


def report(name, speed, memory, loss):
    print(f"{name}: {speed:.2f} examples/s, {memory:.2f} GB, mean loss {loss:.3f}", flush=True)


if __name__ == "__main__":
    main()
