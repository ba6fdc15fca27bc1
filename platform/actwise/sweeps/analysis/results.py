"""How each trial ended, and the settings ranked by their trials' validation scores."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from actwise.evaluation.metrics import as_error
from actwise.sweeps.space import Point, Trial, short


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    status: Literal["finished", "stopped", "failed"]
    error: str | None
    summary: dict[str, Any]
    """Empty unless the trial finished."""
    curve: list[dict[str, Any]]
    """The lines of its metrics that have a validation."""
    seconds: float
    """How long this sweep gave it, which is little if an earlier one had finished it."""

    def score(self, metric: str) -> float | None:
        """A validation metric of the trial's model.

        A stopped trial counts with its best validation so far. A run keeps its best model, so it
        could not have ended worse. Leaving it out would judge a setting by its luckiest seeds.
        """
        validation = self._best_validation() if self.status == "stopped" else self.summary
        return validation.get(f"valid/{metric}")

    def _best_validation(self) -> dict[str, Any]:
        config = self.trial.config
        key = f"valid/{config.best_by}"
        scored = [row for row in self.curve if row.get(key) is not None]
        return min(scored, key=lambda row: as_error(config.best_by, row[key]), default={})


@dataclass(frozen=True)
class Setting:
    """One point's trials, one for each seed."""

    point: Point
    outcomes: list[Outcome]

    @property
    def finished(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "finished"]

    def error(self, score: float) -> float:
        """A value of the ranking metric, signed so that lower is better."""
        return as_error(self.outcomes[0].trial.config.best_by, score)

    def label(self, *without: str) -> str:
        return ", ".join(f"{k}={short(v)}" for k, v in self.point.items() if k not in without)

    def scores(self, metric: str) -> list[float]:
        found = (outcome.score(metric) for outcome in self.outcomes)
        return [score for score in found if score is not None]

    def finished_scores(self, metric: str) -> dict[int, float]:
        """By seed."""
        found = {run.trial.config.seed: run.score(metric) for run in self.finished}
        return {seed: score for seed, score in found.items() if score is not None}

    def best_run(self, metric: str) -> Outcome:
        scores = self.finished_scores(metric)
        seed = min(scores, key=lambda seed: self.error(scores[seed]))
        return next(run for run in self.finished if run.trial.config.seed == seed)

    def mean(self, metric: str) -> float | None:
        scores = self.scores(metric)
        return statistics.mean(scores) if scores else None

    def spread(self, metric: str) -> float | None:
        """The standard deviation over seeds."""
        scores = self.scores(metric)
        return statistics.stdev(scores) if len(scores) > 1 else None

    def shown(self, metric: str) -> str:
        mean, spread = self.mean(metric), self.spread(metric)
        if mean is None:
            return ""
        return f"{mean:.3f}" if spread is None else f"{mean:.3f} ± {spread:.3f}"

    def lost_seeds(self) -> str:
        """Which seeds did not finish, in words. Empty if all did."""
        statuses = [outcome.status for outcome in self.outcomes]
        fates = {"failed": "failed", "stopped": "stopped early, scored as it stood"}
        return "; ".join(
            f"{statuses.count(status)} of {len(statuses)} seeds {fate}"
            for status, fate in fates.items()
            if status in statuses
        )


def rank(outcomes: Sequence[Outcome], metric: str) -> list[Setting]:
    """The settings that have a finished model, best mean first."""
    by_point: dict[str, list[Outcome]] = defaultdict(list)
    for outcome in outcomes:
        by_point[repr(outcome.trial.point)].append(outcome)
    settings = [Setting(group[0].trial.point, group) for group in by_point.values()]
    return sorted(
        (setting for setting in settings if setting.finished_scores(metric)),
        key=lambda setting: setting.error(statistics.mean(setting.scores(metric))),
    )
