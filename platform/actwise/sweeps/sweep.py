"""The sweep job: ingest once, run the trials, and write the answer."""

from __future__ import annotations

import dataclasses
import json
import os
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from actwise.cluster import connected
from actwise.errors import UserError
from actwise.outputs import FolderKind, output_folder
from actwise.redaction import redact
from actwise.shards.format import checksum
from actwise.storage import Location
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Point, Space, Trial
from actwise.tasks.options import TaskOptions
from actwise.tracking.mirror import Entry, Mirror
from actwise.training.config import PretrainConfig
from actwise.training.data import ingested, stored_shards
from actwise.training.defaults import with_preset
from actwise.training.run import LOG, SCRATCH, RunRecord, check_settings, inputs_of, locate, public
from actwise.training.tracker import entry_for
from actwise.training.unused import refuse_unused
from actwise.training.watcher import Watcher

if TYPE_CHECKING:
    from actwise.training.placement import Placement

RECORD, FORMAT_VERSION = "sweep.json", 1
SWEEP_FOLDER = FolderKind(
    "a sweep",
    RECORD,
    rf"{RECORD}|{LOG}|{SCRATCH}|shards-\w+|trials|trials.csv|best.yaml|(points|summary).json"
    r"|report.html",
)


def sweep(config: SweepConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Start or resume a sweep. Its grid and seeds may grow; finished trials are kept."""
    watcher = watcher or Watcher()
    if config.dry_run:
        raise UserError("A sweep has no dry run. Time one trial with `actwise pretrain --dry_run`.")
    space = Space(config)
    config = space.config
    folder = locate(config, is_sweep=True)
    if not SWEEP_FOLDER.is_recorded_in(folder):
        refuse_unused([corner.config for corner in space.corners])
    from actwise.sweeps.answer import write_answer
    from actwise.sweeps.ledger import Ledger
    from actwise.sweeps.trial import TRIALS, run_trial
    from actwise.sweeps.tuning import concurrency, run_tuner
    from actwise.training.launch import CPU_ENVIRONMENT
    from actwise.training.placement import check_nodes, place

    for name, value in CPU_ENVIRONMENT.items():  # For the workers of a cluster started here.
        os.environ.setdefault(name, value)
    with output_folder(folder, SWEEP_FOLDER, inputs_of(config)) as owner, connected():
        watcher.log_to(folder / LOG)
        most = max(trial.config.workers or 1 for trial in space.corners)
        widest = dataclasses.replace(place(config.model_copy(update={"workers": most})), cpus=1)
        _check_settings(folder, config)
        make_trial = _on_shards(space, widest, folder, watcher)
        identity = _identity(folder, config)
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
    """Record the sweep if it is new."""
    if not (folder / RECORD).exists():
        fields = {"identity": uuid.uuid4().hex, "settings": config.run().learning()}
        (folder / RECORD).write_record(FORMAT_VERSION, public(fields))
    return str((folder / RECORD).read_record(FORMAT_VERSION)["identity"])


def _check_settings(folder: Location, config: SweepConfig) -> None:
    """An existing sweep must have the same unswept settings, stated or not."""
    if (folder / RECORD).exists():
        recorded = (folder / RECORD).read_record(FORMAT_VERSION)["settings"]
        check_settings(folder, recorded, config.run(config.run().learning()))


def _earlier_ingests(space: Space, folder: Location) -> Iterator[tuple[PretrainConfig, Location]]:
    """The settings of each trial that has started, and the folder that its data was ingested to."""
    from actwise.sweeps.ledger import POINTS
    from actwise.sweeps.trial import TRIALS

    for point in (folder / POINTS).read_json() if (folder / POINTS).exists() else []:
        if point.keys() == space.axes.keys():
            trial = space.trial(point, 0)
            run = folder / TRIALS / trial.name
            record = RunRecord.read(run)
            for shards in record.shard_folders(run) if record else []:
                if shards.is_within(folder):
                    yield trial.config, shards.parent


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
    for earlier, into in _earlier_ingests(space, folder):
        config = with_preset(earlier, placement.preset)
        if (name := corpus(config)) not in shards:
            shards[name] = [stored.uri for stored in stored_shards(config, into)]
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
