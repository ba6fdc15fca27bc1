"""One trial, inside a Tune worker. It is an ordinary run, so it resumes as any run does."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from actwise.errors import UserError
from actwise.storage import Location
from actwise.tracking.metrics import MetricsReader, Row
from actwise.training.config import PretrainConfig
from actwise.training.job import Job
from actwise.training.launch import launch
from actwise.training.lease import lease
from actwise.training.placement import Placement
from actwise.training.preparation import prepare
from actwise.training.pretrain import finish, recorded
from actwise.training.rank import lasting_cause, load_trainer
from actwise.training.run import SUMMARY
from actwise.training.watcher import Watcher

STOPPED = "stopped.json"
"""Marks a trial that ASHA ended."""


def run_trial(config: PretrainConfig, run: Location, placement: Placement) -> None:
    reporter = _Reporter(config)
    with lease(run) as owner:
        job = prepare(config, run, owner, Watcher())
        recorded(job)
        for row in MetricsReader(run).new_rows():  # A new scheduler knows nothing of earlier work.
            reporter.step(row, job.steps)
        if (run / STOPPED).exists():
            return
        if not (run / SUMMARY).exists():
            finish(job, placement, launch if placement.workers > 1 else _launch_here, reporter)
    reporter.report(100, (run / SUMMARY).read_json())


class _Reporter(Watcher):
    def __init__(self, config: PretrainConfig) -> None:
        self._config = config

    def step(self, row: Row, steps: int) -> None:
        if row["step"] < steps:  # The last step is reported once its model has been written.
            self.report(100 * row["step"] / steps, row)

    def report(self, percent: float, figures: Row) -> None:
        """If the scheduler ends the trial, Tune raises SystemExit here."""
        if (value := figures.get(f"valid/{self._config.best_by}")) is not None:
            error = self._config.error(value)
            tune.report({"percent": percent, "error": error, "ratio": self._config.labeled_ratio})


def _launch_here(
    job: Job, placement: Placement, say: Callable[[str], None], tick: Callable[[], None]
) -> dict[str, Any] | None:
    """A lone worker is this process, which Tune reuses: no Ray Train start-up for each trial."""
    os.environ["OMP_NUM_THREADS"] = str(placement.cpus)
    from actwise.training.group import join_group

    device = join_group(card=0 if ray.get_gpu_ids() else None)
    try:
        return load_trainer(job)(job, device, _InProcess(say, tick))
    except Exception as error:
        if message := lasting_cause(error, job):
            raise UserError(message) from None
        raise


class _InProcess:
    restarts = 0

    def __init__(self, say: Callable[[str], None], tick: Callable[[], None]) -> None:
        self._say, self._tick = say, tick

    def say(self, text: str) -> None:
        self._say(text)

    def alive(self) -> None:
        pass

    def saved(self) -> None:
        pass

    def stop_requested(self) -> bool:
        self._tick()
        return False
