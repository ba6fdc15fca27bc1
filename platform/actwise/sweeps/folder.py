"""A sweep's folder, and the record of what it was started with."""

import uuid

from actwise.engine.job import SCRATCH
from actwise.outputs import FolderKind
from actwise.storage import Location
from actwise.sweeps.config import SweepConfig
from actwise.sweeps.space import Point, Space
from actwise.training.migrations import added_settings
from actwise.training.run import LOG, SUMMARY, RunRecord, check_settings, public
from actwise.training.unused import refuse_unused

FORMAT_VERSION = 1
RECORD, POINTS, TRIALS = "sweep.json", "points.json", "trials"
REPORT, TABLE, BEST = "report.html", "trials.csv", "best.yaml"
SWEEP_FOLDER = FolderKind(
    "a sweep",
    RECORD,
    "|".join([RECORD, POINTS, TRIALS, REPORT, TABLE, BEST, SUMMARY, LOG, SCRATCH, r"shards-\w+"]),
)


def as_recorded(config: SweepConfig, folder: Location) -> SweepConfig:
    """A sweep from an earlier release goes on without what has been added since."""
    if not _has_work(folder):
        return config
    added = added_settings((folder / RECORD).read_record(FORMAT_VERSION)["settings"])
    return SweepConfig.parse(added, config.given()) if added else config


def check_sweep(folder: Location, space: Space) -> None:
    """Refuse a new sweep's settings that do nothing, and a resumed one's that have changed."""
    if not _has_work(folder):
        refuse_unused([corner.config for corner in space.corners])
        return
    recorded = (folder / RECORD).read_record(FORMAT_VERSION)["settings"]
    recorded |= added_settings(recorded)
    unswept = {name: value for name, value in recorded.items() if name not in space.axes}
    with_defaults_stated = space.config.run(space.config.run().learning())
    check_settings(folder, unswept, with_defaults_stated)


def record_sweep(folder: Location, space: Space) -> str:
    """Store a new sweep's settings. Returns the identity that finds its run in MLflow."""
    settings = public(space.config.run().learning())
    if (folder / RECORD).exists():
        record = (folder / RECORD).read_record(FORMAT_VERSION)
        if record["settings"] == settings or _has_work(folder):
            return str(record["identity"])
    identity = uuid.uuid4().hex
    (folder / RECORD).write_record(FORMAT_VERSION, {"identity": identity, "settings": settings})
    return identity


def started_points(folder: Location) -> list[Point]:
    """Every point that has been started, in order."""
    points: list[Point] = (folder / POINTS).read_json() if (folder / POINTS).exists() else []
    return points


def _has_work(folder: Location) -> bool:
    """Until a trial has saved something, a corrected command may take the sweep's place."""
    if not SWEEP_FOLDER.is_recorded_in(folder):
        return False
    return any(RunRecord.resumable(run) for run in (folder / TRIALS).children())
