"""Follows a sweep's trials from the driver, and keeps each one's child run in MLflow."""

import dataclasses
import functools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ray import tune

from actwise.launch.worker import release_reservation
from actwise.redaction import redact
from actwise.storage import Location
from actwise.sweeps.analysis.results import Outcome
from actwise.sweeps.folder import POINTS, TRIALS, started_points
from actwise.sweeps.space import Point, Trial
from actwise.tracking.metrics import MetricsReader
from actwise.tracking.mlflow_logger import MlflowLogger, MlflowRun
from actwise.training.run import SUMMARY
from actwise.training.tracker import conclude, mlflow_run_for
from actwise.training.watcher import Watcher


class TrialCallback(tune.Callback):
    def __init__(
        self,
        folder: Location,
        parent: MlflowRun,
        make_trial: Callable[[Point, int], Trial],
        total: int,
        watcher: Watcher,
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self._points = started_points(folder)
        self._folder, self._parent, self._make_trial = folder, parent, make_trial
        self._total, self._watcher = total, watcher
        self._say_once = functools.cache(watcher.say)  # Every trial meets the same MLflow outage.
        self._running: dict[str, tuple[Trial, MlflowRun, MlflowLogger | None, float]] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        point, repeat = trial.config["point"], trial.config["repeat"]
        if point not in self._points:
            self._points.append(point)
            (self._folder / POINTS).write_json(self._points)
        ours = self._make_trial(point, repeat)
        run = self._folder / TRIALS / ours.name
        shards = [Location.of(folder) for folder in ours.config.data]
        mlflow_run = mlflow_run_for(
            run, f"{self._parent.identity}-{ours.name}", ours.config, shards
        )
        params = {**mlflow_run.params, **ours.point}
        mlflow_run = dataclasses.replace(
            mlflow_run,
            name=ours.short_name,
            uri=self._parent.uri,
            params=params,
            parent=self._parent,
        )
        logger = None if (run / SUMMARY).exists() else MlflowLogger(mlflow_run, run, self._say_once)
        self._running[trial.trial_id] = ours, mlflow_run, logger, time.monotonic()
        self._watcher.trials(len(self.outcomes), self._total)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._close(trial, trial.last_result.get("failure"))

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._close(trial, trial.last_result.get("failure") or _crash_cause(trial))

    def abandon(self) -> None:
        for _, _, logger, _ in self._running.values():
            if logger:
                logger.close("KILLED")

    def _close(self, tune_trial: Any, error: str | None) -> None:
        if tune_trial.trial_id not in self._running:  # Its worker could not even start.
            self.on_trial_start(0, [], tune_trial)
        trial, mlflow_run, logger, began = self._running.pop(tune_trial.trial_id)
        seconds, run = time.monotonic() - began, self._folder / TRIALS / trial.name
        curve = [row for row in MetricsReader(run).new_rows() if "valid/loss" in row]
        # After an error, a summary is an earlier start's, with other settings or data.
        if not error and (run / SUMMARY).exists():
            summary = conclude(run, mlflow_run, logger, self._say_once)
            outcome = Outcome(trial, "finished", None, summary, curve, seconds)
        else:
            outcome = Outcome(trial, "failed" if error else "stopped", error, {}, curve, seconds)
            if error:
                self._watcher.say(f"Trial {trial.name} failed: {error}")
                release_reservation(run)
            if logger:
                logger.close("FAILED" if error else "KILLED")
        self.outcomes[trial.name] = outcome
        self._watcher.trials(len(self.outcomes), self._total)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a restore that is never used here."""
        return tune.Callback, ()


def _crash_cause(tune_trial: Any) -> str:
    """The last line of Tune's error file, for a worker that could not report its own failure."""
    last_line = Path(tune_trial.error_file).read_text().strip().rpartition("\n")[2]
    return redact(last_line)
