"""Training speed on generation + acts + 5 x gated KL with dropout 0.3, beside a baseline.

    python -m tests.benchmarks.step dialogs.jsonl --preset base --baseline --command

Reads chat-messages JSON Lines, and prints a JSON line for each thing that it times:
the bare step of each layout, which needs only torch, transformers and pyarrow; with --baseline,
a Transformers loop on the same file; and with --command, `actwise pretrain`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from actwise.batches.sampling import Mixture, Sampler
from actwise.corpus.io.sample import SAMPLE
from actwise.model import devices
from actwise.model.compute import choose_compute
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.recipes.step import Method
from actwise.shards.turn import Turn
from tests import toys
from tests.benchmarks import baselines

SHAPES = {
    "tiny": BackboneConfig(30522, 128, 2, 2, 512),
    "small": BackboneConfig(30522, 384, 6, 12, 1536),
    "base": BackboneConfig(30522, 768, 12, 12, 3072),
}
WEIGHTS = {"generation": 1, "selection": 0, "act": 1, "kl": 5}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


def read_dialogs(path, tokenizer):
    from transformers import AutoTokenizer

    encode = AutoTokenizer.from_pretrained(tokenizer)
    for line in Path(path).read_text(encoding="utf-8").splitlines():
        messages = [m for m in json.loads(line)["messages"] if m["content"]]
        ids = encode([m["content"] for m in messages], add_special_tokens=False).input_ids
        roles = [int(m["role"] != "assistant") for m in messages]
        yield [
            Turn(np.array(tokens), role, at > 0 and not role, [0] if message.get("acts") else [])
            for at, (tokens, role, message) in enumerate(zip(ids, roles, messages))
        ]


def bare(args, layout, folder):
    model = Galaxy(
        ModelSpec("galaxy", layout, SHAPES[args.preset], toys.ACTS, 1, 2, ""), Method(WEIGHTS, 0.3)
    )
    model.to(DEVICE)
    if args.compile:
        model.stack.compile_layers()
    compute = choose_compute(model, DEVICE, micro_tokens=args.micro_tokens)
    shards = toys.shards(folder, list(read_dialogs(args.dialogs, args.tokenizer)))
    sampler = Sampler(shards, Mixture(args.batch, whole_dialogs=layout == "dialog"))
    adam = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def load(step):
        return Collator(model, compute).micro_batches(sampler.split.read(sampler.picks(step), None))

    steps, ends, totals = steps_for(args, layout), [], Counter()
    with ThreadPoolExecutor(1) as loader:
        upcoming = loader.submit(load, 1)
        for step in range(1, steps + 2):
            batches, upcoming = upcoming.result(), loader.submit(load, step + 1)
            counts = Counter()
            for batch in batches:
                counts.update(batch.counts)
            for batch in batches:
                model.objective(model(batch, compute.precision), counts).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            adam.step()
            adam.zero_grad()
            ends.append(devices.now(DEVICE))
            totals.update(counts if step > 1 else {})
    seconds = ends[-1] - ends[0]
    return {
        "examples_per_second": totals["examples"] / seconds,
        "peak_memory_gb": devices.peak_memory_gb(DEVICE),
        "utilization": totals["flops"] / seconds / devices.ceiling_flops(DEVICE, compute.precision),
        "tokens_per_example": totals["tokens"] / totals["examples"],
        "gflop_per_example": totals["flops"] / totals["examples"] / 1e9,
    }


def steps_for(args, layout):
    """A dialog step holds only a few dialogs, so it takes more of them to be typical."""
    return args.steps * (3 if layout == "dialog" else 1)


def output_of(*command, env=KEEP_MEMORY, cwd=None):
    words = [sys.executable, *map(str, command)]
    done = subprocess.run(words, env=os.environ | env, cwd=cwd, stdout=subprocess.PIPE, check=True)
    log, _, last = f"\n{done.stdout.decode()}".rpartition("\n{")
    return json.loads("{" + last) | {"log": log}


def run_baseline(args):
    shape = SHAPES[args.preset]
    flags = [
        "--layers",
        shape.num_layers,
        "--width",
        shape.hidden_size,
        "--micro",
        args.baseline_micro,
    ]
    flags += ["--batch", args.batch, "--steps", args.steps]
    flags += ["--fp32"] * (devices.best_precision(DEVICE) == "fp32")
    found = output_of(args.baseline, args.dialogs, *flags)
    return found | {"peak_memory_gb": found["peak_host_gb"]}


def command(args, layout, folder):
    flags = ["--data", Path(args.dialogs).resolve(), "--preset", args.preset, "--layout", layout]
    flags += ["--batch", args.batch, "--steps", steps_for(args, layout) + 1, "--dropout", 0.3]
    flags += ["--lr", 1e-5, "--valid_examples", 2, "--workers", 1, "--json"]
    flags += ["--compile" if args.compile else "--no-compile"]
    flags += [f"--loss.{name}={weight}" for name, weight in WEIGHTS.items()]
    return output_of("-m", "actwise", "pretrain", *flags, env={}, cwd=folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dialogs", nargs="?", default=SAMPLE)
    parser.add_argument("--preset", choices=SHAPES, default="base")
    parser.add_argument("--layouts", nargs="+", default=["turn", "dialog"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=2, help="timed, after one to warm up")
    parser.add_argument("--micro_tokens", type=int)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--tokenizer", default="google-bert/bert-base-uncased")
    baselines.add_flag(parser, "step")
    parser.add_argument("--baseline_micro", type=int, default=4)
    parser.add_argument("--command", action="store_true")
    parser.add_argument("--bare", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument(
        "--only", help=argparse.SUPPRESS
    )  # A fresh process, for its own peak memory.
    args = parser.parse_args()
    baseline = None

    def report(name, found):
        keys = ("examples_per_second", "peak_memory_gb", "utilization", "tokens_per_example")
        shown = {key: round(found[key], 3) for key in (*keys, "gflop_per_example") if key in found}
        if baseline:
            shown["ratio"] = round(
                found["examples_per_second"] / baseline["examples_per_second"], 2
            )
        print(json.dumps({"timed": name} | shown), flush=True)

    with tempfile.TemporaryDirectory() as folder:
        if args.only:
            print(json.dumps(bare(args, args.only, folder)))
            return
        if args.baseline:
            report("baseline", baseline := run_baseline(args))
        for layout in args.layouts:
            if args.bare:
                again = ["-m", "tests.benchmarks.step", *sys.argv[1:], "--only", layout]
                report(f"bare {layout}", output_of(*again))
            if args.command:
                report(f"pretrain {layout}", command(args, layout, folder))


if __name__ == "__main__":
    main()
