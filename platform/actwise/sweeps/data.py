"""Ingests a sweep's data before any trial starts: running trials would starve Ray Data of CPUs."""

import json
from collections.abc import Iterator
from pathlib import Path

from actwise.errors import UserError
from actwise.redaction import redact
from actwise.shards.format import checksum
from actwise.storage import Location
from actwise.sweeps.folder import TRIALS, started_points
from actwise.sweeps.space import Point, Range, Space, Trial
from actwise.tasks.options import TaskOptions
from actwise.training.config import PretrainConfig
from actwise.training.preparation.data import stored_shards, with_data
from actwise.training.preparation.defaults import with_preset
from actwise.training.run import RunRecord
from actwise.training.watcher import Watcher

_INGEST_SETTINGS = {"data", "backbone", "model", *TaskOptions.model_fields} - {"scorer"}


class TrialMaker:
    """Made on the driver. Its trials name shards and models by absolute path, for any worker.

    Trials share one ingest, unless they differ in a setting that changes it.
    """

    def __init__(self, space: Space, preset: str, folder: Location, watcher: Watcher) -> None:
        for key, values in space.axes.items():
            if isinstance(values, Range) and key in _INGEST_SETTINGS:
                raise UserError(f"--grid {key} changes the ingest, so it needs a list of values.")
        self._space, self._preset = space, preset
        self._absolute = _absolute_paths([corner.config for corner in space.corners])
        self._shards: dict[str, list[str]] = {}
        for trial, into in _earlier_ingests(space, folder):
            config = self._completed(trial)
            if (name := _ingest_name(config)) not in self._shards:
                self._shards[name] = [shards.uri for shards in stored_shards(config, into)]
        for trial in space.corners:
            if (name := _ingest_name(self._completed(trial))) not in self._shards:
                *_, made = with_data(self._given(trial), preset, folder / f"shards-{name}", watcher)
                self._shards[name] = [shards.uri for shards in made]

    def __call__(self, point: Point, repeat: int) -> Trial:
        trial = self._space.trial(point, repeat)
        on_shards = {"data": self._shards[_ingest_name(self._completed(trial))]}
        config, _ = with_preset(self._given(trial).model_copy(update=on_shards), self._preset)
        return Trial(trial.point, config)

    def _completed(self, trial: Trial) -> PretrainConfig:
        return with_preset(self._given(trial), self._preset)[0]

    def _given(self, trial: Trial) -> PretrainConfig:
        given = {"backbone": trial.config.backbone, "model": trial.config.model}
        paths = {name: self._absolute.get(path, path) for name, path in given.items() if path}
        return trial.config.model_copy(update=paths)


def _absolute_paths(configs: list[PretrainConfig]) -> dict[str, str]:
    """For each --model, and each --backbone that is a folder and not a name on the hub."""
    paths = [config.model for config in configs if config.model]
    paths += [c.backbone for c in configs if c.backbone and Path(c.backbone).expanduser().is_dir()]
    return {path: Location.of(path).uri for path in paths}


def _ingest_name(config: PretrainConfig) -> str:
    settings = config.model_dump(include=_INGEST_SETTINGS)
    return checksum(redact(json.dumps(settings)).encode())[:8]


def _earlier_ingests(space: Space, folder: Location) -> Iterator[tuple[Trial, Location]]:
    """Each trial that has saved work, with the folder that its data was ingested to."""
    for point in space.within(started_points(folder)):
        for repeat in range(space.config.seeds):
            trial = space.trial(point, repeat)
            run = folder / TRIALS / trial.name
            record = RunRecord.resumable(run)
            for shards in record.shard_folders(run) if record else []:
                if shards.is_within(folder):
                    yield trial, shards.parent
