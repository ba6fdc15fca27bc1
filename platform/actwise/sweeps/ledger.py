"""Follows a sweep's trials from the driver, and keeps each one's child run in MLflow."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.search.repeater import TRIAL_INDEX

from actwise.storage import Location
from actwise.sweeps.findings import Outcome
from actwise.sweeps.space import Point, Trial
from actwise.sweeps.trial import FAILURE, TRIALS
from actwise.tracking.metrics import MetricsReader
from actwise.tracking.mirror import Entry, Mirror
from actwise.training.rank import release_reservation
from actwise.training.run import SUMMARY
from actwise.training.tracker import conclude, entry_for
from actwise.training.watcher import Watcher

POINTS = "points.json"


class Ledger(tune.Callback):
    def __init__(
        self,
        folder: Location,
        parent: Entry,
        make_trial: Callable[[Point, int], Trial],
        total: int,
        watcher: Watcher,
    ) -> None:
        self.outcomes: dict[str, Outcome] = {}
        self.points: list[Point] = (
            (folder / POINTS).read_json() if (folder / POINTS).exists() else []
        )
        self._folder, self._parent, self._make_trial = folder, parent, make_trial
        self._total, self._watcher = total, watcher
        self._running: dict[str, tuple[Trial, Entry, Mirror | None, float]] = {}

    def on_trial_start(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        point, repeat = trial.config["point"], trial.config[TRIAL_INDEX]
        if point not in self.points:
            self.points.append(point)
            (self._folder / POINTS).write_json(self.points)
        ours = self._make_trial(point, repeat)
        run = self._folder / TRIALS / ours.name
        shards = [Location.of(folder) for folder in ours.config.data]
        entry = entry_for(run, f"{self._parent.identity}-{ours.name}", ours.config, shards)
        params = {**entry.params, **ours.point}
        entry = dataclasses.replace(entry, uri=self._parent.uri, params=params, parent=self._parent)
        mirror = None if (run / SUMMARY).exists() else Mirror(entry, run, self._watcher.say)
        self._running[trial.trial_id] = ours, entry, mirror, time.monotonic()
        self._watcher.trials(len(self.outcomes), self._total)

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._close(trial.trial_id, failed=False)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._close(trial.trial_id, failed=True)

    def abandon(self) -> None:
        for _, _, mirror, _ in self._running.values():
            if mirror:
                mirror.close("KILLED")

    def _close(self, trial_id: str, failed: bool) -> None:
        if trial_id not in self._running:  # Its worker could not start, and Tune has said why.
            return
        trial, entry, mirror, began = self._running.pop(trial_id)
        seconds, run = time.monotonic() - began, self._folder / TRIALS / trial.name
        error = "its worker died" if failed else None
        if (run / FAILURE).exists():
            error = (run / FAILURE).read().decode()
            (run / FAILURE).remove()
        summary: dict[str, Any] = {}
        if (run / SUMMARY).exists():
            status, summary = "finished", conclude(run, entry, mirror, self._watcher.say)
        else:
            status = "failed" if error else "stopped"
            if error:
                self._watcher.say(f"Trial {trial.name} failed: {error}")
                release_reservation(run)
            assert mirror
            mirror.close("FAILED" if error else "KILLED")
        curve = [row for row in MetricsReader(run).new_rows() if "valid/loss" in row]
        self.outcomes[trial.name] = Outcome(trial, status, error, summary, curve, seconds)
        self._watcher.trials(len(self.outcomes), self._total)

    def __reduce__(self) -> tuple[Any, ...]:
        """Tune pickles its callbacks for a restore that is never used here."""
        return tune.Callback, ()
