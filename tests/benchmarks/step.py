"""Training speed on generation + acts + 5 x gated KL with dropout 0.3, beside a baseline.

    python -m tests.benchmarks.step --dialogs dialogs.jsonl --preset base --baseline

Reads chat-messages JSON Lines, and prints a table for the docs. The model has the preset's shape
and random weights, and each step has a fresh batch. Other flags go to `actwise pretrain`.
Only --command needs Ray, and only --tokenizer needs the network.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from actwise.corpus.io.sample import SAMPLE
from actwise.launch.environment import CPU_ENVIRONMENT
from tests import jobs
from tests.benchmarks import baselines

SHAPES = {"tiny": (2, 128, 2), "small": (6, 384, 12), "base": (12, 768, 12)}
"""Layers, width and heads."""
VOCABULARY = 30522
BACKBONE = "google-bert/bert-base-uncased"
"""A folder of this name stands in for the hub's model, also for the baseline."""
OBJECTIVE = {"dropout": 0.3, "second_view": "context", "optimizer": "adamw", "lr": 1e-5}
OBJECTIVE |= {"valid_examples": 2, "loss.act": 1, "loss.kl": 5}
OBJECTIVE |= {f"loss.{name}": 0 for name in ("selection", "tag", "state")}
WARM_STEPS = 2
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": "4000000000", "MALLOC_TRIM_THRESHOLD_": "16000000000"}


def write_backbone(folder, preset, tokenizer_name, records):
    import transformers

    if tokenizer_name:
        tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer_name)
    else:
        texts = [message["content"] for record in records for message in record["messages"]]
        markers = ["[unused0]", "[unused1]"]
        tokenizer = transformers.BertTokenizer().train_new_from_iterator(
            [texts], VOCABULARY, new_special_tokens=markers, show_progress=False
        )
    tokenizer.save_pretrained(folder)
    layers, width, heads = SHAPES[preset]
    sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_hidden_layers": layers}
    config = transformers.BertConfig(vocab_size=VOCABULARY, num_attention_heads=heads, **sizes)
    transformers.BertModel(config).save_pretrained(folder)


def output_of(*command, env=KEEP_MEMORY, cwd=None):
    words = [sys.executable, *map(str, command)]
    done = subprocess.run(words, env=os.environ | env, cwd=cwd, stdout=subprocess.PIPE, check=True)
    log, _, last = f"\n{done.stdout.decode()}".rpartition("\n{")
    return json.loads("{" + last) | {"log": log}


def time_baseline(args, records, folder, micro):
    """It takes each example once, so a small corpus is repeated."""
    from actwise.model.hardware.devices import best_device, best_precision

    enough = itertools.islice(itertools.cycle(records), args.batch * (args.baseline_steps + 1))
    (dialogs := folder / "baseline.jsonl").write_text("\n".join(map(json.dumps, enough)))
    layers, width, _ = SHAPES[args.preset]
    flags = ["--layers", layers, "--width", width, "--micro", micro, "--batch", args.batch]
    flags += ["--steps", args.baseline_steps]
    flags += ["--fp32"] * (best_precision(best_device()) == "fp32")
    # cuDNN's attention would plan anew for each of the baseline's shapes.
    environment = KEEP_MEMORY | {"TORCH_CUDNN_SDPA_DEPRIORITIZED": "1"}
    return output_of(Path(args.baseline).resolve(), dialogs, *flags, env=environment, cwd=folder)


def time_actwise(args, layout, folder, more_flags):
    """Wall time from one step's end to the next, in a process of its own."""
    run = folder / layout
    settings = OBJECTIVE | {"data": args.dialogs, "backbone": folder / BACKBONE, "out": run}
    settings |= {"layout": layout, "batch": args.batch, "steps": WARM_STEPS + args.steps + 1}
    start = ["actwise", "pretrain", "--json"] if args.command else ["tests.benchmarks.here"]
    flags = *jobs.flags(settings | {"valid_every": 10**6}), *more_flags
    summary = output_of("-m", *start, *flags, env={} if args.command else CPU_ENVIRONMENT)
    before, *rows = jobs.rows(run)[WARM_STEPS - 1 : -1]  # The last step's row includes validation.
    seconds = rows[-1]["time"] - before["time"]
    return summary | {
        "examples_per_second": sum(row["examples"] for row in rows) / seconds,
        "utilization": sum(row["utilization"] * row["seconds"] for row in rows) / seconds,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--dialogs", default=SAMPLE)
    parser.add_argument("--preset", choices=SHAPES, default="base")
    parser.add_argument("--layouts", nargs="+", default=["dialog", "turn"])
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--tokenizer", help="Default: one that is trained on the dialogs.")
    parser.add_argument("--command", action="store_true", help="Time `actwise pretrain` itself.")
    baselines.add_flag(parser, "step")
    parser.add_argument("--baseline_steps", type=int, default=3)
    parser.add_argument("--baseline_micro", type=int, nargs="+", default=[4])
    args, more_flags = parser.parse_known_args()
    records = list(map(json.loads, Path(args.dialogs).read_text("utf-8").splitlines()))

    table = ["| | Examples/s | Ratio | Utilisation | Peak GB | Kernels |", "|---" * 6 + "|"]
    with tempfile.TemporaryDirectory() as name:
        folder, baseline = Path(name), None
        write_backbone(folder / BACKBONE, args.preset, args.tokenizer, records)
        if args.baseline:
            timed = {m: time_baseline(args, records, folder, m) for m in args.baseline_micro}
            baseline, micro = max((found["examples_per_second"], m) for m, found in timed.items())
            table.append(f"| Baseline, {micro} at a time | {baseline:,.1f} | 1 | | | |")
        for layout in args.layouts:
            found = time_actwise(args, layout, folder, more_flags)
            speed = found["examples_per_second"]
            ratio = f"{speed / baseline:.1f}" if baseline else ""
            cells = "{utilization:.1%} | {peak_memory_gb:.1f} | {kernels}".format(**found)
            table.append(f"| `{layout}` layout | {speed:,.1f} | {ratio} | {cells} |")
    print(*table, sep="\n")


if __name__ == "__main__":
    main()
