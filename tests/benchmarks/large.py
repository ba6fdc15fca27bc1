"""Trains, saves and resumes a random Llama of 0.6B parameters under ZeRO 3 on two workers.

    python -m tests.benchmarks.large

It prints `--dry_run`'s figures, and then each worker's peak memory in each of the two starts.
"""

import contextlib
import json
import re
import tempfile
import time
from pathlib import Path

import psutil
import torch
import transformers

from tests import jobs

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SIZES = {"hidden_size": 1536, "intermediate_size": 4096, "num_hidden_layers": 21, "head_dim": 128}
HEADS = {"num_attention_heads": 12, "num_key_value_heads": 4, "initializer_range": 0.02}
PRETRAIN = "-m actwise pretrain --recipe sft --backbone llama --workers 2 --zero 3 --json"
PRETRAIN += " --batch 8 --valid_examples 4"


def run(folder, *flags):
    peaks = {}
    with jobs.started(*PRETRAIN.split(), *flags, cwd=folder) as job:
        while job.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, TypeError):
                for worker in jobs.train_workers(jobs.descendants(job)):
                    status = Path(f"/proc/{worker.pid}/status").read_text()
                    peaks[worker.pid] = int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e9
            time.sleep(0.5)
        out, err = job.communicate()
    assert job.returncode == 0, err
    return json.loads(out) | {"workers_gb": [round(gb, 2) for gb in peaks.values()]}


def main():
    with tempfile.TemporaryDirectory() as folder:
        config = transformers.AutoConfig.from_pretrained(SMOLLM2, **SIZES, **HEADS)
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        model.save_pretrained(f"{folder}/llama", max_shard_size="500MB")
        transformers.AutoTokenizer.from_pretrained(SMOLLM2).save_pretrained(f"{folder}/llama")
        del model
        shown = ("parameters", "steps", "peak_memory_gb", "estimated_memory_gb", "workers_gb")
        for flags in ("--steps 2 --dry_run", "--steps 2 --out run", "--steps 4 --out run"):
            found = run(folder, *flags.split())
            print(flags, {name: found[name] for name in shown if name in found}, flush=True)


if __name__ == "__main__":
    main()
