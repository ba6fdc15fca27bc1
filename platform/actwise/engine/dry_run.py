"""A dry run: a few real steps, and what the whole run would take at that pace."""

import dataclasses
import math
import statistics
import time
from typing import Any

import numpy as np
import torch

from actwise.engine.job import Job, Supervisor
from actwise.engine.trainer import Trainer
from actwise.model.files import checkpoint_groups
from actwise.model.hardware.devices import memory_bytes, peak_memory_gb

_MOST_STEPS, _ENOUGH_SECONDS, _VALID_EXAMPLES = 20, 10, 64


def _spread_over(steps: int) -> list[int]:
    """Steps from all over the run, since some recipes' stages differ widely in cost.

    Multiples of the golden ratio keep every prefix of the list evenly spread.
    """
    golden = (math.sqrt(5) - 1) / 2
    return [1 + int(number * golden % 1 * steps) for number in range(min(steps, _MOST_STEPS))]


def dry_run(job: Job, device: torch.device, supervisor: Supervisor) -> dict[str, Any]:
    trainer, settings = Trainer(job, device, None, supervisor), job.settings
    rows = []
    for row in trainer.steps(_spread_over(job.steps)):
        rows.append(row)
        (spent,) = trainer.engine.max_over_ranks(sum(row["seconds"] for row in rows[1:]))
        if spent > _ENOUGH_SECONDS and len(rows) > 3:
            break
    timed = rows[1:] or rows
    timed.sort(key=lambda row: row["step"])
    pace = [row["step"] for row in timed], [row["seconds"] for row in timed]
    seconds = float(np.interp(np.linspace(1, job.steps, 1000), *pace).mean())

    scored = min(settings.valid_examples or 0, trainer.valid.everything.size)
    sampled = min(scored, _VALID_EXAMPLES * trainer.engine.ranks)
    began = time.perf_counter()
    trainer.validate(sampled)
    validation_seconds = (time.perf_counter() - began) * scored / sampled
    validations = math.ceil(job.steps / (settings.valid_every or job.steps))
    trainer.engine.state(checkpoint_groups(trainer.engine.sizes)[0], keep=True)  # As a save does.
    (memory,) = trainer.engine.max_over_ranks(peak_memory_gb(device))
    trainer.engine.close()
    return {
        "dry_run": True,
        "steps": job.steps,
        "workers": trainer.engine.ranks,
        "device": device.type,
        "precision": trainer.compute.precision,
        "examples_per_second": rows[0]["examples"] / seconds,
        "utilization": statistics.mean(row["utilization"] for row in timed),
        "peak_memory_gb": memory,
        "estimated_memory_gb": trainer.workload.bytes_needed(trainer.strategy) / 1e9,
        "device_memory_gb": memory_bytes(device) / 1e9,
        "parameters": trainer.workload.parameters,
        "trained_parameters": trainer.workload.trained_parameters,
        **dataclasses.asdict(trainer.strategy),
        "hours": (job.steps * seconds + validations * validation_seconds) / 3600,
    }
