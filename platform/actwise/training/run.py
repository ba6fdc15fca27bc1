"""A run's folder: what it was started with, and what came of it."""

import dataclasses
import json
import posixpath
import statistics
import uuid
from dataclasses import dataclass
from typing import Any

import yaml

from actwise.engine.checkpoints import MODEL, Checkpoints
from actwise.engine.job import SCRATCH
from actwise.errors import UserError
from actwise.outputs import FolderKind
from actwise.redaction import redact
from actwise.shards.format import Manifest, checksum
from actwise.storage import Location, runs_folder
from actwise.tracking.metrics import METRICS, MetricsReader
from actwise.training.config import EXECUTION, PretrainConfig
from actwise.training.migrations import added_settings, v1_folder_name, v1_trial_shards
from actwise.training.unused import unused_settings

FORMAT_VERSION = 1
RECORD, CONFIG, SUMMARY, LOG = "run.json", "config.yaml", "summary.json", "log.txt"
SHARDS = "shards"
RUN_FOLDER = FolderKind(
    "a run",
    RECORD,
    "|".join([RECORD, CONFIG, SUMMARY, LOG, METRICS, MODEL, SCRATCH, rf"{SHARDS}(-\d+)?"])
    + "|checkpoints",
)
_PATHS = ("data", "db")
"""These may move. They are compared by content."""


@dataclass(frozen=True)
class RunRecord:
    """What must stay the same for a run to resume."""

    identity: str
    settings: dict[str, Any]
    shards: list[str]
    """Those within the run, or within its sweep, are relative to it, so that it can be moved."""
    fingerprints: list[str]
    extensions: list[int] = dataclasses.field(default_factory=list)
    """The lengths to which the run was raised after it had finished, in order."""

    @classmethod
    def read(cls, run: Location) -> RunRecord | None:
        if not RUN_FOLDER.is_recorded_in(run):
            return None
        fields = (run / RECORD).read_record(FORMAT_VERSION)
        fields["settings"] |= added_settings(fields["settings"])
        return cls(**fields)

    @classmethod
    def resumable(cls, run: Location) -> RunRecord | None:
        """None until the run has saved something, so that a corrected command may replace it."""
        record = cls.read(run)
        has_work = record and ((run / SUMMARY).exists() or Checkpoints(run).published())
        return record if has_work else None

    @classmethod
    def start(cls, run: Location, config: PretrainConfig, shards: list[Location]) -> RunRecord:
        """The same settings and data keep the identity of an earlier start, and its MLflow run."""
        settings, fingerprints = public(config.learning()), _fingerprints(shards)
        identity = uuid.uuid4().hex
        earlier = cls.read(run)
        if earlier and (earlier.settings, earlier.fingerprints) == (settings, fingerprints):
            identity = earlier.identity
        record = cls(identity, settings, [_name(folder, run) for folder in shards], fingerprints)
        (run / RECORD).write_record(FORMAT_VERSION, dataclasses.asdict(record))
        (run / CONFIG).write(as_yaml(config))
        return record

    def extended(self, run: Location, steps: int) -> RunRecord:
        """Reopen a finished run, to train until `steps`."""
        record = dataclasses.replace(self, extensions=[*self.extensions, steps])
        (run / RECORD).write_record(FORMAT_VERSION, dataclasses.asdict(record))
        return record

    def shard_folders(self, run: Location) -> list[Location]:
        return [_folder(name, run) for name in self.shards]

    def check_data(self, run: Location, shards: list[Location]) -> None:
        if (fingerprints := _fingerprints(shards)) != self.fingerprints:
            raise UserError(
                f"{run} was started on other data: {', '.join(self.shards)} with fingerprint "
                f"{'+'.join(self.fingerprints)}, not {', '.join(map(str, shards))} with "
                f"{'+'.join(fingerprints)}. Give the same data, or choose another --out."
            )


def _fingerprints(shards: list[Location]) -> list[str]:
    return [Manifest.read(folder).fingerprint for folder in shards]


def _name(folder: Location, run: Location) -> str:
    sweep = run.parent.parent
    if folder.is_within(run) or (run.parent.name == "trials" and folder.is_within(sweep)):
        return posixpath.relpath(folder.path, run.path)
    return redact(folder.uri)  # With its endpoint, and without its credentials.


def _folder(name: str, run: Location) -> Location:
    if name.startswith("/") or "://" in name:
        return v1_trial_shards(run, Location.of(name))
    for part in name.split("/"):
        run = run.parent if part == ".." else run / part
    return run


def check_settings(run: Location, before: dict[str, Any], config: PretrainConfig) -> None:
    """Refuse a stated setting that differs from the recorded one."""
    changes = [
        f"--{name} was {before[name]!r} and is now {value!r}"
        for name, value in _stated(config).items()
        if name not in _PATHS and before.get(name, value) != value
    ]
    if changes:
        raise UserError(
            f"{run} was started with other settings: {'; '.join(changes)}. "
            "Give the same ones to resume it, or choose another --out."
        )


def locate(config: PretrainConfig, is_sweep: bool = False) -> Location:
    """The run's folder. The same command always finds the same one, and so resumes."""
    run = Location.of(config.out) if config.out else _default_folder(config, is_sweep)
    if is_temporary(run):
        raise UserError(
            f"{run} is inside the copy that --working-dir made, which Ray deletes after the job. "
            "Give --out an absolute path or a URI."
        )
    if config.model and Location.of(config.model) in (run, Location.of((run / MODEL).uri)):
        raise UserError(f"--out {run} holds the --model to start from. Choose a new folder.")
    return run


def inputs_of(config: PretrainConfig) -> list[Location]:
    values = config.dotted()
    named = [values.get(name) for name in ("db", "acts", "model", "backbone")]
    return [Location.of(source) for source in (*config.data, *config.exclude, *named) if source]


def _default_folder(config: PretrainConfig, is_sweep: bool) -> Location:
    kind, stated = "sweep" if is_sweep else config.recipe, _stated(config)
    command = "sweep" if is_sweep else "finetune" if config.is_task else "pretrain"
    name = v1_folder_name(command, stated | {"experiment": config.experiment or "actwise"})
    if not (name and (runs_folder() / f"{kind}-{name}").exists()):
        name = checksum(json.dumps(stated, sort_keys=True).encode())[:8]
    return Location.of((runs_folder() / f"{kind}-{name}").uri)


def _stated(config: PretrainConfig) -> dict[str, Any]:
    """The given settings that decide what is learned."""
    return public({name: v for name, v in config.given().items() if name not in EXECUTION})


def as_yaml(config: PretrainConfig) -> bytes:
    """The settings that a run reads, in the form that `--config` takes."""
    left_out = {"out", *unused_settings(config)}
    settings = {k: v for k, v in config.dotted().items() if k not in left_out and v is not None}
    return yaml.safe_dump(public(settings), sort_keys=False).encode()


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
