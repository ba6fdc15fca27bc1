"""One trial, inside a Tune worker. It is an ordinary run, so it resumes as any run does."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from typing import Any

import ray
from ray import tune

from actwise.errors import UserError
from actwise.lease import lease
from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking.metrics import MetricsReader, Row
from actwise.training.config import PretrainConfig
from actwise.training.job import Job
from actwise.training.launch import launch
from actwise.training.placement import Placement
from actwise.training.preparation import prepare
from actwise.training.pretrain import finish, recorded
from actwise.training.rank import lasting_cause, load_trainer
from actwise.training.run import SUMMARY
from actwise.training.watcher import Watcher

TRIALS = "trials"
STOPPED = "stopped.json"
"""Tells a trial that ASHA has ended it."""


def run_trial(config: PretrainConfig, run: Location, placement: Placement) -> None:
    try:
        with contextlib.suppress(_Stopped):
            _train(config, run, placement)
    except UserError as error:  # The worker is sound, so it stays for the next trial.
        tune.report({"failure": redact(str(error))})
    except Exception as error:  # Tune tells its callbacks that a trial failed, but not why.
        tune.report({"failure": redact(repr(error))})
        raise


def _train(config: PretrainConfig, run: Location, placement: Placement) -> None:
    reporter = _Reporter(config, run)
    with lease(run) as owner:
        job = prepare(config, run, owner, Watcher())
        recorded(job)
        for row in MetricsReader(run).new_rows():  # A new scheduler knows nothing of earlier work.
            reporter.report(row, job.steps)
        if not (run / SUMMARY).exists():
            reporter.stop_if_told()
            finish(job, placement, launch if placement.workers > 1 else _launch_here, reporter)
        reporter.report((run / SUMMARY).read_json() | {"step": job.steps}, job.steps)


class _Stopped(Exception):
    pass


class _Reporter(Watcher):
    def __init__(self, config: PretrainConfig, run: Location) -> None:
        self._config, self._run = config, run

    def step(self, row: Row, steps: int) -> None:
        if "valid/loss" in row and row["step"] < steps:
            self.report(row, steps)
            self.stop_if_told()

    def report(self, row: Row, steps: int) -> None:
        """Returns once the scheduler has seen it."""
        config = self._config
        if (value := row.get(f"valid/{config.best_by}")) is not None:
            facts = {"percent": 100 * row["step"] / steps, "ratio": config.labeled_ratio}
            tune.report(facts | {"error": config.error(value), "trial": self._run.name})

    def stop_if_told(self) -> None:
        if (self._run / STOPPED).exists():
            raise _Stopped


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
