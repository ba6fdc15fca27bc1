"""A dry run: a few real steps, and what the whole run would take at that pace."""

from __future__ import annotations

import itertools
import math
import statistics
import time
from typing import Any

import torch

from actwise.model.devices import peak_memory_gb
from actwise.training.job import Job, Supervisor
from actwise.training.worker import Worker

_MOST_STEPS, _ENOUGH_SECONDS, _VALID_EXAMPLES = 20, 10, 64


def forecast(job: Job, device: torch.device, supervisor: Supervisor) -> dict[str, Any]:
    worker, config = Worker(job, device, None, supervisor), job.config
    rows = []
    for row in itertools.islice(worker.steps(1), _MOST_STEPS):
        rows.append(row)
        (spent,) = worker.engine.most(sum(row["seconds"] for row in rows[1:]))
        if spent > _ENOUGH_SECONDS and len(rows) > 2:
            break
    timed = rows[1:] or rows
    seconds = statistics.mean(row["seconds"] for row in timed)

    scored = min(config.valid_examples or 0, worker.valid.everything.size)
    sampled = min(scored, _VALID_EXAMPLES * worker.engine.ranks)
    began = time.perf_counter()
    worker.validate(sampled)
    validation_seconds = (time.perf_counter() - began) * scored / sampled
    validations = math.ceil(job.steps / (config.valid_every or job.steps))
    (memory,) = worker.engine.most(peak_memory_gb(device))
    worker.engine.close()
    return {
        "dry_run": True,
        "steps": job.steps,
        "workers": worker.engine.ranks,
        "device": device.type,
        "precision": worker.compute.precision,
        "examples_per_second": rows[0]["examples"] / seconds,
        "utilization": statistics.mean(row["utilization"] for row in timed),
        "peak_memory_gb": memory,
        "hours": (job.steps * seconds + validations * validation_seconds) / 3600,
    }
