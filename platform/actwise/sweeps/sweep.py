"""The sweep job: ingest once, run the trials, and write the answer."""

from __future__ import annotations

import dataclasses
import json
import os
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actwise.cluster import connected
from actwise.errors import UserError
from actwise.lease import lease
from actwise.redaction import redact
from actwise.shards.format import checksum
from actwise.storage import Location
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Point, Space, Trial
from actwise.tasks.options import TaskOptions
from actwise.tracking.mirror import Entry, Mirror
from actwise.training.config import PretrainConfig
from actwise.training.defaults import with_preset
from actwise.training.preparation import ingested
from actwise.training.run import LOG, SCRATCH, check_settings, locate, public
from actwise.training.tracker import entry_for
from actwise.training.watcher import Watcher

if TYPE_CHECKING:
    from actwise.training.placement import Placement

RECORD, FORMAT_VERSION = "sweep.json", 1


def sweep(config: SweepConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Start or resume a sweep. Its grid and seeds may grow; finished trials are kept."""
    watcher = watcher or Watcher()
    if config.dry_run:
        raise UserError("A sweep has no dry run. Time one trial with `actwise pretrain --dry_run`.")
    space = Space(config)
    config = space.config
    folder = locate(config, "sweep", RECORD)
    from actwise.sweeps.answer import write_answer
    from actwise.sweeps.ledger import Ledger
    from actwise.sweeps.trial import TRIALS, run_trial
    from actwise.sweeps.tuning import concurrency, run_tuner
    from actwise.training.launch import CPU_ENVIRONMENT
    from actwise.training.placement import check_nodes, place

    for name, value in CPU_ENVIRONMENT.items():  # For the workers of a cluster started here.
        os.environ.setdefault(name, value)
    with lease(folder) as owner, connected():
        watcher.log_to(folder / LOG)
        most = max(trial.config.workers or 1 for trial in space.corners)
        widest = dataclasses.replace(place(config.model_copy(update={"workers": most})), cpus=1)
        identity = _identity(folder, config)
        make_trial = _on_shards(space, widest, folder, watcher)
        shards = [Location.of(name) for name in make_trial(space.corners[0].point, 0).config.data]
        check_nodes(folder, owner, shards, widest)

        def train(point: Point, repeat: int) -> None:
            trial = make_trial(point, repeat)
            placement = dataclasses.replace(widest, workers=trial.config.workers or 1)
            run_trial(trial.config, folder / TRIALS / trial.name, placement)

        total = config.seeds * (config.trials if config.search == "optuna" else len(space.points()))
        watcher.say(f"{total} trials, {concurrency(config, widest)} at a time, in {folder}")
        parent: Entry = entry_for(folder, identity, config.run(), shards)
        mirror = Mirror(parent, folder, watcher.say)
        ledger = Ledger(folder, parent, make_trial, total, watcher)
        try:
            run_tuner(space, train, widest, ledger, folder, list(ledger.points))
            (folder / SCRATCH).remove()
            return write_answer(
                space, folder, list(ledger.outcomes.values()), parent, mirror, watcher
            )
        except BaseException as error:
            ledger.abandon()
            mirror.close("FAILED" if isinstance(error, Exception) else "KILLED")
            raise


def _identity(folder: Location, config: SweepConfig) -> str:
    """Record a new sweep, or check that an existing one has the same unswept settings."""
    settings = config.run()
    if not (folder / RECORD).exists():
        fields = {"identity": uuid.uuid4().hex, "settings": settings.learning()}
        (folder / RECORD).write_record(FORMAT_VERSION, public(fields))
    record = (folder / RECORD).read_record(FORMAT_VERSION)
    check_settings(folder, record["settings"], settings)
    return str(record["identity"])


def _on_shards(
    space: Space, placement: Placement, folder: Location, watcher: Watcher
) -> Callable[[Point, int], Trial]:
    """Ingest before any trial starts, since trials that fill the cluster would starve Ray Data.

    Trials share one ingest, unless they differ in a setting that changes it.
    """

    def corpus(config: PretrainConfig) -> str:
        deciding = {"data", "backbone", "model", *TaskOptions.model_fields} - {"scorer"}
        asked = config.model_dump(include=deciding)
        return checksum(redact(json.dumps(asked)).encode())[:8]

    shards: dict[str, list[str]] = {}
    for corner in space.corners:
        config = with_preset(corner.config, placement.preset)
        if (name := corpus(config)) not in shards:
            shards[name] = [f.uri for f in ingested(config, folder / f"shards-{name}", watcher)]

    def make_trial(point: Point, repeat: int) -> Trial:
        trial = space.trial(point, repeat)
        config = with_preset(trial.config, placement.preset)
        if corpus(config) not in shards:
            raise UserError(
                "A setting of the ingest cannot be swept over a range. List its values."
            )
        local = Path(str(config.backbone)).expanduser()
        backbone = str(local.resolve()) if local.is_dir() else config.backbone
        model = config.model and Location.of(config.model).uri
        placed = {"data": shards[corpus(config)], "backbone": backbone, "model": model}
        return Trial(trial.point, config.model_copy(update=placed))

    return make_trial
