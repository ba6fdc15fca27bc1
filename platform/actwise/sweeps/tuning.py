"""Hands a sweep's trials to Ray Tune."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler

from actwise import cluster
from actwise.engine.job import SCRATCH
from actwise.launch.capacity import capacity
from actwise.launch.settings import Placement
from actwise.storage import Location
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.folder import TRIALS, started_points
from actwise.sweeps.space import Point, Space
from actwise.sweeps.trial import STOPPED

_TUNE_DEFAULTS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Trials resume from their own checkpoints.
}


def concurrency(config: SweepConfig, placement: Placement) -> int:
    """Tune does not reserve the workers that a trial starts, so more trials than this would wait
    on each other. A stated number may be more than a cluster has, which then asks for nodes."""
    if config.concurrency and not cluster.is_private():
        return config.concurrency
    room = min(capacity("CPU"), capacity("GPU")) if placement.gpu else capacity("CPU")
    return max(1, min(room // placement.workers, config.concurrency or room))


def run_tuner(
    space: Space,
    train: Callable[[Point, int], None],
    placement: Placement,
    callback: tune.Callback,
    folder: Location,
) -> None:
    """`train` takes a point and a repeat."""
    config, scratch = space.config, folder / SCRATCH
    for name, value in _TUNE_DEFAULTS.items():
        os.environ.setdefault(name, value)
    options: dict[str, Any] = {"max_concurrent_trials": concurrency(config, placement)}
    parameters: dict[str, Any] = {}
    if config.search == "optuna":
        from actwise.sweeps.search import OptunaSearcher

        options["search_alg"] = OptunaSearcher(space, space.within(started_points(folder)))
        options["num_samples"] = space.count() * config.seeds
    else:
        parameters["repeat"] = tune.grid_search(list(range(config.seeds)))
        parameters["point"] = tune.grid_search(space.points())
    # A trial with several workers only waits for them, and must leave them its CPU.
    alone = {"CPU": 1.0, "GPU": float(placement.gpu)}
    resources = alone if placement.workers == 1 else {"memory": float(1 << 20)}

    def trainable(chosen: dict[str, Any]) -> None:
        train(chosen["point"], chosen["repeat"])

    tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([resources])),
        param_space=parameters,
        tune_config=tune.TuneConfig(
            scheduler=AshaByRatio(folder / TRIALS) if config.asha else None,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: str(trial.trial_id),
            **options,
        ),
        run_config=tune.RunConfig(
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            callbacks=[callback],
            verbose=0,
        ),
    ).fit()


class AshaByRatio(FIFOScheduler):
    """Fewer labels always score lower, so each labelled ratio has a race of its own.

    A losing trial is told to stop itself. Tune would kill it before it had freed its workers.
    """

    def __init__(self, trials: Location) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._trials = trials
        self._races: dict[float, ASHAScheduler] = defaultdict(_race)
        self._entered: set[str] = set()

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if result.get("percent", 100) >= 100:
            return self.CONTINUE
        race = self._races[result["ratio"]]
        if trial.trial_id not in self._entered:
            self._entered.add(trial.trial_id)
            race.on_trial_add(tune_controller, trial)
        if race.on_trial_result(tune_controller, trial, result) == self.STOP:
            (self._trials / result["trial"] / STOPPED).write_json({"percent": result["percent"]})
        return self.CONTINUE


def _race() -> ASHAScheduler:
    # A quarter of a run, rounded down to whole steps, may be just under 25%.
    return ASHAScheduler(
        "percent",
        "error",
        "min",
        max_t=95,
        grace_period=24,
        reduction_factor=2,
        stop_last_trials=False,
    )
