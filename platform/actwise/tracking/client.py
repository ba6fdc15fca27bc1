"""Finds the MLflow store and the experiment that a job logs to."""

import contextlib
import os
import sqlite3
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from actwise.errors import UserError
from actwise.storage import runs_folder

if TYPE_CHECKING:
    from mlflow import MlflowClient

_ARTIFACTS = "mlflow-artifacts"
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
)
_NAME_VARIABLE, _ID_VARIABLE = "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The logger does its own retrying. MLflow's would hold up the end of a job for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}
_WORTH_RETRYING = {HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.CONFLICT, HTTPStatus.TOO_MANY_REQUESTS}


def local_store() -> Path:
    """SQLite needs a filesystem, so beside runs at a URI it stays in this folder."""
    runs = runs_folder()
    return Path(runs.path if runs.is_local else "runs", "mlflow.db")


def tracking_uri(store: Path | None = None) -> str:
    return (
        os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{(store or local_store()).resolve()}"
    )


def chosen_experiment(flag: str | None) -> str | None:
    """The name or id that --experiment or MLflow's variables give. None means the default."""
    return flag or os.environ.get(_NAME_VARIABLE) or os.environ.get(_ID_VARIABLE)


def open_client(uri: str, experiment: str | None) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment, which is created if need be."""
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    def connect(artifacts: str | None) -> tuple[MlflowClient, str]:
        client = MlflowClient(uri, registry_uri=uri)
        return client, _experiment_id(client, experiment, artifacts)

    if not uri.startswith("sqlite:///"):
        return connect(None)
    store = Path(uri.removeprefix("sqlite:///")).resolve()
    store.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{store}.lock"):  # Two jobs must not both create the tables.
        if store.exists():
            follow_move(store)
        return connect((store.parent / _ARTIFACTS).as_uri())


def follow_move(store: Path) -> None:
    """MLflow records artifacts by absolute path. These lie beside the store, wherever it is now."""
    here = (store.parent / _ARTIFACTS).as_uri()
    with contextlib.closing(sqlite3.connect(store, timeout=60)) as database, database:
        tables = {name for (name,) in database.execute("select name from sqlite_master")}
        if "experiments" not in tables:
            return
        for (old,) in database.execute("select artifact_location from experiments").fetchall():
            if old != here and old.startswith("file:") and old.endswith(f"/{_ARTIFACTS}"):
                for table, column in (pair for pair in _PATH_COLUMNS if pair[0] in tables):
                    change = f"update {table} set {column} = replace({column}, ?, ?)"
                    database.execute(change, (old, here))


def is_refusal(error: Exception) -> bool:
    """Whether the same request would fail again until someone steps in, unlike in an outage."""
    if isinstance(error, UserError | PermissionError | ImportError):
        return True
    import requests
    from mlflow.exceptions import MlflowException

    if isinstance(error, MlflowException):
        status = error.get_http_status_code()
    elif isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code  # Artifact uploads raise these.
    else:
        return False
    return 400 <= status < 500 and status not in _WORTH_RETRYING


def _experiment_id(client: MlflowClient, flag: str | None, artifacts: str | None) -> str:
    name = flag or os.environ.get(_NAME_VARIABLE)
    if not name and (given_id := os.environ.get(_ID_VARIABLE)):
        experiment = client.get_experiment(given_id)
    else:
        name = name or _default_name(client.tracking_uri)
        if not (found := client.get_experiment_by_name(name)):
            return _create_experiment(client, name, artifacts)
        experiment = found
    if experiment.lifecycle_stage != "active":
        raise UserError(
            f"The experiment {experiment.name!r} is deleted. Restore it with `mlflow experiments "
            f"restore -x {experiment.experiment_id}`, or choose another --experiment."
        )
    return str(experiment.experiment_id)


def _default_name(uri: str) -> str:
    from mlflow.utils.uri import is_databricks_uri

    # On Databricks, an experiment's name must be an absolute path in the workspace.
    return "/Shared/actwise" if is_databricks_uri(uri) else "actwise"


def _create_experiment(client: MlflowClient, name: str, artifacts: str | None) -> str:
    from mlflow.exceptions import MlflowException

    tags = {"mlflow.experimentKind": "custom_model_development"}  # Opens the UI's training view.
    try:
        return client.create_experiment(name, artifacts, tags)
    except MlflowException:
        if created_by_another_job := client.get_experiment_by_name(name):
            return str(created_by_another_job.experiment_id)
        raise
