"""The pre-training job, from settings to summary."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from actwise.cluster import connected
from actwise.errors import Interrupted
from actwise.redaction import redact
from actwise.settings import flatten
from actwise.shards.format import Manifest
from actwise.storage import Location
from actwise.tracking.metrics import MetricsReader
from actwise.tracking.mirror import LOCAL_STORE, Entry, Mirror, tracking_uri
from actwise.training.config import EXECUTION, PretrainConfig
from actwise.training.job import Job
from actwise.training.lease import lease
from actwise.training.preparation import prepare, stage_backbone, with_preset
from actwise.training.run import (
    CONFIG,
    FORMAT_VERSION,
    LOG,
    SCRATCH,
    SUMMARY,
    RunRecord,
    is_temporary,
    locate,
    pace,
)
from actwise.training.watcher import Watcher


def pretrain(config: PretrainConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Start, resume or recall a run, and return its summary."""
    watcher = watcher or Watcher()
    run = locate(config)
    with lease(run) as owner:
        watcher.log_to(run / LOG)
        record = RunRecord.read(run)
        if record:
            config = with_preset(config, record.settings["preset"])
        if record and (run / SUMMARY).exists():
            job = _checked(prepare(config, run, owner, Watcher()), record)
            watcher.say(f"{run} has already finished, so there is nothing to train.")
            return _conclude(job, record, (run / SUMMARY).read_record(FORMAT_VERSION), None, watcher)
        with connected():
            return _train(config, run, owner, record, watcher)


def _train(
    config: PretrainConfig, run: Location, owner: str, record: RunRecord | None, watcher: Watcher
) -> dict[str, Any]:
    from actwise.training.launch import launch
    from actwise.training.placement import check_nodes, place

    placement = place(config)
    check_nodes(run, owner, [], placement)  # Before the ingest, which would fail less clearly.
    config = with_preset(config, "base" if placement.gpu else "tiny")
    job = _checked(prepare(config, run, owner, watcher), record)
    check_nodes(run, owner, job.shards, placement)
    stage_backbone(job)
    watcher.say(f"Starting {placement} in {run}")
    if config.dry_run:
        forecast = launch(job, placement, watcher.say, lambda: None)
        (run / SCRATCH).remove()
        if forecast is None:
            raise Interrupted("The dry run was stopped.")
        return forecast

    record = record or RunRecord.start(run, job.config, job.shards, _fingerprints(job))
    metrics = MetricsReader(run)
    metrics.new_rows()

    def relay() -> None:
        with contextlib.suppress(OSError):  # The workers may be rewriting the file just now.
            for row in metrics.new_rows():
                watcher.step(row, job.steps)

    with _mirrored(job, record, watcher) as mirror:
        outcome = launch(job, placement, watcher.say, relay)
        if outcome is None:
            raise Interrupted(f"Stopped. Run the same command again to resume {run}.")
    (run / SCRATCH).remove()
    return _conclude(job, record, {**pace(run), **outcome}, mirror, watcher)


def _checked(job: Job, record: RunRecord | None) -> Job:
    if record:
        record.check_settings(job.run, job.config)
        record.check_data(job.run, job.shards, _fingerprints(job))
    return job


def _fingerprints(job: Job) -> list[str]:
    return [Manifest.read(folder).fingerprint for folder in job.shards]


def _entry(job: Job, record: RunRecord) -> Entry:
    store = LOCAL_STORE
    if is_temporary(Location.of(store)) and job.run.is_local:
        store = Path(job.run.path) / store.name
    tags = flatten(job.config.model_dump(include=set(EXECUTION), exclude_none=True))
    tags |= {
        "out": job.run,
        "corpus_fingerprint": "+".join(record.fingerprints),
        "actwise_version": importlib.metadata.version("actwise"),
    }
    uri = tracking_uri(store)
    return Entry(uri, job.config.experiment, record.identity, job.run.name, record.settings, tags)


@contextlib.contextmanager
def _mirrored(job: Job, record: RunRecord, watcher: Watcher) -> Iterator[Mirror]:
    mirror = Mirror(_entry(job, record), job.run, watcher.say)
    try:
        yield mirror
    except BaseException as error:
        mirror.close("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
        raise


def _conclude(
    job: Job, record: RunRecord, summary: dict[str, Any], mirror: Mirror | None, watcher: Watcher
) -> dict[str, Any]:
    """Write the summary, and bring MLflow up to date unless it already is."""
    summary = summary | {"run": str(job.run)}
    if summary.get("mlflow_complete"):
        return summary
    entry = _entry(job, record)
    mirror = mirror or Mirror(entry, job.run, watcher.say)
    summary |= {"mlflow_uri": redact(entry.uri), "mlflow_run_id": mirror.run_id}
    (job.run / SUMMARY).write_record(FORMAT_VERSION, summary)
    complete = mirror.close("FINISHED", artifacts=(CONFIG, SUMMARY))
    if not complete:
        watcher.say("MLflow lacks part of this run. Run the same command again to send the rest.")
    summary |= {"mlflow_run_id": mirror.run_id, "mlflow_complete": complete}
    (job.run / SUMMARY).write_record(FORMAT_VERSION, summary)
    return summary
