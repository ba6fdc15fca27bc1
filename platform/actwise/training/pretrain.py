"""The job of pre-training or fine-tuning, from settings to summary."""

import contextlib
from typing import TYPE_CHECKING, Any

from actwise.cluster import connected
from actwise.engine.job import SCRATCH
from actwise.errors import Interrupted
from actwise.outputs import output_folder
from actwise.tracking.gauges import Gauges
from actwise.tracking.metrics import MetricsReader
from actwise.tracking.mlflow_logger import MlflowLogger
from actwise.training.config import PretrainConfig
from actwise.training.preparation.job import PreparedJob, prepare, stage_backbone
from actwise.training.run import (
    FORMAT_VERSION,
    LOG,
    RUN_FOLDER,
    SUMMARY,
    RunRecord,
    inputs_of,
    locate,
    pace,
)
from actwise.training.tracker import conclude, mlflow_run_for
from actwise.training.unused import refuse_unused
from actwise.training.watcher import Watcher

if TYPE_CHECKING:
    from actwise.launch.driver import Launcher
    from actwise.launch.settings import Placement


def pretrain(config: PretrainConfig, watcher: Watcher | None = None) -> dict[str, Any]:
    """Start, resume or recall a run, and return its summary."""
    watcher = watcher or Watcher()
    run = locate(config)
    if not (record := RunRecord.resumable(run)):
        refuse_unused([config])
    with output_folder(run, RUN_FOLDER, inputs_of(config)) as owner:
        watcher.log_to(run / LOG)
        if record and is_finished(job := prepare(config, run, owner, Watcher())):
            watcher.say(f"{run} has already finished, so there is nothing to train.")
            mlflow_run = mlflow_run_for(run, record.identity, job.config, job.shards)
            return conclude(run, mlflow_run, None, watcher.say)

        with connected():
            from actwise.launch.driver import launch
            from actwise.launch.placement import check_nodes, place

            placement = place(config.device, config.workers, watcher.say, config.min_workers)
            check_nodes(run, owner, [], placement)  # Before an ingest, which would take a while.
            job = job if record else prepare(config, run, owner, watcher, placement)
            check_nodes(run, owner, job.shards, placement)
            if config.dry_run:
                return _launch(job, placement, launch, watcher)
            mlflow_run = mlflow_run_for(run, recorded(job).identity, job.config, job.shards)
            logger = MlflowLogger(mlflow_run, run, watcher.say)
            try:
                finish(job, placement, launch, watcher)
            except BaseException as error:
                stopped = isinstance(error, Interrupted | KeyboardInterrupt)
                logger.close("KILLED" if stopped else "FAILED")
                raise
            return conclude(run, mlflow_run, logger, watcher.say)


def is_finished(job: PreparedJob) -> bool:
    """The summary of a run that has since been extended no longer counts."""
    summary = job.run / SUMMARY
    if summary.exists() and summary.read_record(FORMAT_VERSION)["steps"] < job.steps:
        summary.remove()
    return summary.exists()


def recorded(job: PreparedJob) -> RunRecord:
    return RunRecord.resumable(job.run) or RunRecord.start(job.run, job.config, job.shards)


def finish(job: PreparedJob, placement: Placement, launcher: Launcher, watcher: Watcher) -> None:
    """Train to the end, and write the summary."""
    outcome = _launch(job, placement, launcher, watcher)
    (job.run / SUMMARY).write_record(FORMAT_VERSION, pace(job.run) | job.cuts | outcome)


def _launch(
    job: PreparedJob, placement: Placement, launcher: Launcher, watcher: Watcher
) -> dict[str, Any]:
    stage_backbone(job)
    metrics, gauges = MetricsReader(job.run), Gauges(job.run.name)
    metrics.new_rows()

    def relay() -> None:
        with contextlib.suppress(OSError):  # The workers may be rewriting the file just now.
            for row in metrics.new_rows():
                gauges.step(row)
                watcher.step(row, job.steps)

    watcher.say(f"Starting {placement} in {job.run}")
    outcome = launcher(job, placement, job.config, watcher.say, relay)
    if outcome is None:
        raise Interrupted(f"Stopped. Run the same command again to resume {job.run}.")
    (job.run / SCRATCH).remove()
    return outcome
