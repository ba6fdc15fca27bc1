"""One trial, inside a Tune worker. It is an ordinary run, so it resumes as any run does."""

import contextlib
import gc
import os
from collections.abc import Callable, Iterator
from typing import Any

from ray import tune

from actwise.engine.job import Job, Supervisor
from actwise.errors import UserError
from actwise.evaluation.metrics import as_error
from actwise.launch.coordinator import MOST_HALVINGS, OUT_OF_MEMORY
from actwise.launch.driver import launch
from actwise.launch.settings import LaunchSettings, Placement
from actwise.launch.worker import fatal_cause, is_out_of_memory, load_trainer
from actwise.lease import lease
from actwise.redaction import redact
from actwise.storage import Location
from actwise.sweeps.space import CONFIG_KEY, Trial
from actwise.tracking.metrics import MetricsReader, MetricsRow
from actwise.training.config import PretrainConfig
from actwise.training.preparation.job import prepare
from actwise.training.pretrain import finish, recorded
from actwise.training.run import SUMMARY, RunRecord
from actwise.training.watcher import Watcher

STOPPED = "stopped.json"
"""Tells a trial that ASHA has ended it."""


@contextlib.contextmanager
def reporting_failure() -> Iterator[None]:
    """Tune tells its callbacks that a trial failed, but not why, so the cause is a last result."""
    try:
        yield
    except UserError as error:  # The worker is sound, so it stays for the next trial.
        tune.report({"failure": redact(str(error))})
    except Exception as error:
        tune.report({"failure": redact(repr(error))})
        raise


def run_trial(trial: Trial, run: Location, placement: Placement) -> None:
    config = _as_resumed(trial) if RunRecord.resumable(run) else trial.config
    reporter = _Reporter(config, run)
    with lease(run) as owner, contextlib.suppress(_Stopped):
        job = prepare(config, run, owner, Watcher())
        recorded(job)
        for row in MetricsReader(run).new_rows():  # A new scheduler knows nothing of earlier work.
            reporter.report(row, job.steps)
        if not (run / SUMMARY).exists():
            reporter.stop_if_told()
            finish(job, placement, launch if placement.workers > 1 else _launch_here, reporter)
        reporter.report((run / SUMMARY).read_json() | {"step": job.steps}, job.steps)


def _as_resumed(trial: Trial) -> PretrainConfig:
    """The settings that the trial's record must agree with."""
    if CONFIG_KEY in trial.point:  # Defaults too, since a line may have left the swept file.
        return trial.config.parse(trial.config.model_dump())
    # The sweep has compared these two as they were typed. As absolute paths, they may have moved.
    return trial.config.model_copy(update={"backbone": None, "model": None})


class _Stopped(Exception):
    pass


class _Reporter(Watcher):
    def __init__(self, config: PretrainConfig, run: Location) -> None:
        self._config, self._run = config, run

    def step(self, row: MetricsRow, steps: int) -> None:
        if "valid/loss" in row and row["step"] < steps:
            self.report(row, steps)
            self.stop_if_told()

    def report(self, row: MetricsRow, steps: int) -> None:
        """Returns once the scheduler has seen it."""
        config = self._config
        if (value := row.get(f"valid/{config.best_by}")) is not None:
            facts = {"percent": 100 * row["step"] / steps, "ratio": config.labeled_ratio}
            tune.report(facts | {"error": as_error(config.best_by, value), "trial": self._run.name})

    def stop_if_told(self) -> None:
        if (self._run / STOPPED).exists():
            raise _Stopped


def _launch_here(
    job: Job,
    placement: Placement,
    settings: LaunchSettings,
    say: Callable[[str], None],
    tick: Callable[[], None],
) -> dict[str, Any] | None:
    """A lone worker is this process, which Tune reuses: no Ray Train start-up for each trial."""
    os.environ["OMP_NUM_THREADS"] = str(placement.cpus)
    train = load_trainer(settings, placement.gpu)
    from actwise.engine.process_group import join_process_group

    device = join_process_group(device_index=0 if placement.gpu else None)
    for halvings in range(MOST_HALVINGS + 1):
        try:
            return train(job, device, _InProcess(say, tick, halvings))
        except Exception as error:
            if message := fatal_cause(error, job):
                raise UserError(message) from None
            if not is_out_of_memory(error):
                raise
        gc.collect()  # The failed attempt's model and optimiser refer to each other.
    raise UserError(OUT_OF_MEMORY)


class _InProcess(Supervisor):
    def __init__(self, say: Callable[[str], None], tick: Callable[[], None], halvings: int) -> None:
        self._say, self._tick, self.halvings = say, tick, halvings

    def say(self, text: str) -> None:
        self._say(text)

    def stop_requested(self) -> bool:
        self._tick()
        return False
