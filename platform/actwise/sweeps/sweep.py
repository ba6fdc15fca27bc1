"""The sweep job: ingest once, run the trials, and write the answer."""

import dataclasses
import os
import shutil
from typing import Any

from actwise.cluster import connected
from actwise.engine.job import SCRATCH
from actwise.errors import UserError
from actwise.outputs import output_folder
from actwise.shards.format import Manifest
from actwise.storage import Location
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.data import TrialMaker
from actwise.sweeps.folder import SWEEP_FOLDER, TRIALS, as_recorded, check_sweep, record_sweep
from actwise.sweeps.space import Point, Space
from actwise.tracking.mlflow_logger import MlflowLogger
from actwise.training.run import LOG, inputs_of, locate
from actwise.training.tracker import mlflow_run_for
from actwise.training.watcher import Watcher


def sweep(config: SweepConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Start or resume a sweep. Its grid and seeds may grow; finished trials are kept."""
    watcher = watcher or Watcher()
    if config.dry_run:
        raise UserError("A sweep has no dry run. Time one trial with `actwise pretrain --dry_run`.")
    folder = locate(Space(config).config, is_sweep=True)
    space = Space(as_recorded(config, folder))
    config = space.config
    check_sweep(folder, space)
    from actwise.launch.environment import CPU_ENVIRONMENT
    from actwise.launch.placement import check_nodes, place
    from actwise.sweeps.callback import TrialCallback
    from actwise.sweeps.conclusion import conclude_sweep
    from actwise.sweeps.trial import reporting_failure, run_trial
    from actwise.sweeps.tuning import concurrency, run_tuner

    if config.device == "cpu" or not shutil.which("nvidia-smi"):
        for name, value in CPU_ENVIRONMENT.items():  # For the workers of a cluster started here.
            os.environ.setdefault(name, value)
    inputs = [source for corner in space.corners for source in inputs_of(corner.config)]
    with output_folder(folder, SWEEP_FOLDER, inputs) as owner, connected():
        watcher.log_to(folder / LOG)
        most = max(trial.config.workers or 1 for trial in space.corners)
        widest = dataclasses.replace(place(config.device, most, watcher.say), cpus=1)
        make_trial = TrialMaker(space, widest.preset, folder, watcher)
        shards = [Location.of(name) for name in make_trial(space.corners[0].point, 0).config.data]
        check_nodes(folder, owner, shards, widest)
        space.has_logs = config.is_task or any(map(_has_unlabeled_replies, shards))

        def train(point: Point, repeat: int) -> None:
            with reporting_failure():
                trial = make_trial(point, repeat)
                placement = dataclasses.replace(widest, workers=trial.config.workers or 1)
                run_trial(trial, folder / TRIALS / trial.name, placement)

        total = space.count() * config.seeds
        watcher.say(f"{total} trials, {concurrency(config, widest)} at a time, in {folder}")
        parent = mlflow_run_for(folder, record_sweep(folder, space), config.run(), shards)
        stated = {name: value for name, value in config.changed().items() if name in parent.params}
        grid = {f"grid.{key}": values for key, values in space.axes.items()}
        parent = dataclasses.replace(parent, params=stated, tags={**parent.tags, **grid})
        logger = MlflowLogger(parent, folder, watcher.say)
        callback = TrialCallback(folder, parent, make_trial, total, watcher)
        try:
            run_tuner(space, train, widest, callback, folder)
            (folder / SCRATCH).remove()
            return conclude_sweep(
                space, folder, list(callback.outcomes.values()), parent, logger, watcher
            )
        except BaseException as error:
            callback.abandon()
            logger.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise


def _has_unlabeled_replies(shards: Location) -> bool:
    counts = Manifest.read(shards).report["splits"]["train"]
    return bool(counts["labeled_replies"] < counts["replies"])
