"""A run's folder: what it was started with, and what came of it."""

from __future__ import annotations

import dataclasses
import json
import statistics
import uuid
from dataclasses import dataclass
from typing import Any

import yaml

from actwise.errors import UserError
from actwise.redaction import redact
from actwise.shards.format import checksum
from actwise.storage import Location
from actwise.tracking.metrics import MetricsReader
from actwise.training.config import PretrainConfig

FORMAT_VERSION = 1
RECORD, CONFIG, SUMMARY, LOG = "run.json", "config.yaml", "summary.json", "log.txt"
MODEL, SHARDS, SCRATCH = "model", "shards", ".work"


@dataclass(frozen=True)
class RunRecord:
    """What must stay the same for a run to resume."""

    identity: str
    settings: dict[str, Any]
    shards: list[str]
    fingerprints: list[str]

    @classmethod
    def read(cls, run: Location) -> RunRecord | None:
        return (
            cls(**(run / RECORD).read_record(FORMAT_VERSION)) if (run / RECORD).exists() else None
        )

    @classmethod
    def start(
        cls, run: Location, config: PretrainConfig, shards: list[Location], fingerprints: list[str]
    ) -> RunRecord:
        names = [f.name if str(f) == str(run / f.name) else str(f) for f in shards]
        record = cls(uuid.uuid4().hex, public(config.learning()), names, fingerprints)
        (run / RECORD).write_record(FORMAT_VERSION, dataclasses.asdict(record))
        (run / CONFIG).write(as_yaml(config))
        return record

    def shard_folders(self, run: Location) -> list[Location]:
        """Shards within the run are named relative to it, so that it can be moved."""
        return [Location.of(name) if "/" in name else run / name for name in self.shards]

    def check_data(self, run: Location, shards: list[Location], fingerprints: list[str]) -> None:
        if fingerprints != self.fingerprints:
            raise UserError(
                f"{run} was started on other data: {', '.join(self.shards)} with fingerprint "
                f"{'+'.join(self.fingerprints)}, not {', '.join(map(str, shards))} with "
                f"{'+'.join(fingerprints)}. Give the same data, or choose another --out."
            )


def check_settings(run: Location, before: dict[str, Any], config: PretrainConfig) -> None:
    """The data may move: it is compared by content, not by path."""
    changes = [
        f"--{name} was {before[name]!r} and is now {value!r}"
        for name, value in public(config.learning()).items()
        if name not in ("data", "db") and before.get(name, value) != value
    ]
    if changes:
        raise UserError(
            f"{run} was started with other settings: {'; '.join(changes)}. "
            "Give the same ones to resume it, or choose another --out."
        )


def locate(config: PretrainConfig, kind: str | None = None, record: str = RECORD) -> Location:
    """The run's folder. The same command always finds the same one, and so resumes."""
    name = checksum(json.dumps(public(config.learning()), sort_keys=True).encode())[:8]
    run = Location.of(config.out or f"runs/{kind or config.recipe}-{name}")
    if is_temporary(run):
        raise UserError(
            f"{run} is inside the copy that --working-dir made, which Ray deletes after the job. "
            "Give --out an absolute path or a URI."
        )
    if run.info().is_file:
        raise UserError(f"--out {run} is a file. Choose a new or empty folder.")
    foreign = [
        child.name
        for child in run.children()
        if not child.name.startswith((".", SHARDS)) and child.name != LOG
    ]
    if foreign and record not in foreign:
        raise UserError(
            f"--out {run} holds {foreign[0]} and is not a {kind or 'run'}. "
            "Choose a new or empty folder."
        )
    return run


def as_yaml(config: PretrainConfig) -> bytes:
    """Settings in the form that `--config` takes."""
    settings = public(config.model_dump(mode="json", exclude={"out"}, exclude_none=True))
    return yaml.safe_dump(settings, sort_keys=False).encode()


def is_temporary(location: Location) -> bool:
    return "/runtime_resources/working_dir_files/" in f"{location}/"


def pace(run: Location) -> dict[str, Any]:
    """Speed over the run's steps, without the first of each start or any validation."""
    rows = MetricsReader(run).new_rows()
    timed = [row for row in rows if not row["warming_up"]] or rows
    seconds = sum(row["seconds"] for row in timed)
    return {
        "steps": rows[-1]["step"],
        "skipped_steps": rows[-1]["skipped_steps"],
        "training_seconds": sum(row["seconds"] for row in rows),
        "examples_per_second": sum(row["examples"] for row in timed) / seconds,
        "utilization": statistics.fmean(
            [row["utilization"] for row in timed], [row["seconds"] for row in timed]
        ),
        "data_wait_share": sum(row["data_wait_seconds"] for row in timed) / seconds,
    }


def public(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings without credentials."""
    redacted: dict[str, Any] = json.loads(redact(json.dumps(settings)))
    return redacted
