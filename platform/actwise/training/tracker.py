"""A run's life in MLflow: its entry there, and the summary that ends it."""

import importlib.metadata
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from actwise.redaction import redact
from actwise.settings import flatten
from actwise.shards.format import Manifest
from actwise.storage import Location
from actwise.tracking.client import chosen_experiment, local_store, tracking_uri
from actwise.tracking.mlflow_logger import MlflowLogger, MlflowRun
from actwise.training.config import EXECUTION, PretrainConfig
from actwise.training.run import CONFIG, FORMAT_VERSION, SUMMARY, is_temporary


def mlflow_run_for(
    run: Location,
    identity: str,
    config: PretrainConfig,
    shards: list[Location],
    tags: Mapping[str, Any] | None = None,
) -> MlflowRun:
    store = local_store()
    if is_temporary(Location.of(store)) and run.is_local:
        store = Path(run.path) / store.name
    facts = flatten(config.model_dump(include=set(EXECUTION), exclude_none=True)) | {
        "out": run,
        "corpus_fingerprint": "+".join(Manifest.read(folder).fingerprint for folder in shards),
        "code_version": code_version(),
        **(tags or {}),
    }
    return MlflowRun(
        tracking_uri(store), config.experiment, identity, run.name, config.learning(), facts
    )


def conclude(
    run: Location, mlflow_run: MlflowRun, logger: MlflowLogger | None, say: Callable[[str], None]
) -> dict[str, Any]:
    """Bring MLflow up to date with a finished run, unless it already is. Returns the summary."""
    summary = (run / SUMMARY).read_record(FORMAT_VERSION)
    destination = {
        "mlflow_uri": redact(mlflow_run.uri),
        "mlflow_experiment": chosen_experiment(mlflow_run.experiment),
    }
    is_redirected = any(summary.get(key) != value for key, value in destination.items())
    if logger or is_redirected or not summary.get("mlflow_complete"):
        logger = logger or MlflowLogger(mlflow_run, run, say)
        complete = logger.close("FINISHED", artifacts=(CONFIG, SUMMARY))
        if not complete:
            say(f"MLflow lacks part of this run. {logger.remedy}")
        summary |= destination | {"mlflow_run_id": logger.run_id, "mlflow_complete": complete}
        (run / SUMMARY).write_record(FORMAT_VERSION, summary)
    return summary | {"run": str(run)}


def code_version() -> str:
    """The package's version, and its commit when it runs from a checkout."""
    version, checkout = importlib.metadata.version("actwise"), Path(__file__).parents[3]
    if not (checkout / ".git").exists():
        return version
    command = "git describe --always --dirty"
    commit = subprocess.run(command, shell=True, cwd=checkout, capture_output=True, text=True)
    return f"{version} {commit.stdout}".strip()
