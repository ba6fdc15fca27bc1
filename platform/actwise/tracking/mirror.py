"""Copies a run's metrics file to MLflow, from its own thread. An outage only delays it."""

from __future__ import annotations

import logging
import os
import re
import textwrap
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock

from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking.metrics import MetricsReader, Row
from actwise.tracking.pyfunc import log_model

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

_Ending = tuple[str, Sequence[str], Location | None]
_FINDING = threading.Lock()  # A sweep's mirrors must not each create its parent.
LOCAL_STORE = Path("runs/mlflow.db")
_IDENTITY_TAG = "actwise.id"
_METRICS_PER_REQUEST = 1000  # MLflow's limit.
_SECONDS_BETWEEN_SENDS = 10
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    # The mirror does its own retrying. MLflow's would hold up the end of a job for minutes.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def tracking_uri(store: Path = LOCAL_STORE) -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{store.resolve()}"


def open_client(uri: str, experiment: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment, which is created if need be."""
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    from mlflow import MlflowClient

    def connect(artifacts: str | None) -> tuple[MlflowClient, str]:
        client = MlflowClient(uri, registry_uri=uri)
        if found := client.get_experiment_by_name(experiment):
            return client, found.experiment_id
        kind = {"mlflow.experimentKind": "custom_model_development"}  # The UI's view of training.
        return client, client.create_experiment(experiment, artifacts, kind)

    if not uri.startswith("sqlite:///"):
        return connect(None)
    store = Path(uri.removeprefix("sqlite:///")).resolve()
    store.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{store}.lock"):  # Two jobs must not both create the tables.
        return connect((store.parent / "mlflow-artifacts").as_uri())


@dataclass(frozen=True)
class Entry:
    """A run as MLflow knows it. `identity` finds it again, however often it resumes."""

    uri: str
    experiment: str
    identity: str
    name: str
    params: Mapping[str, Any]
    tags: Mapping[str, Any] = field(default_factory=dict)
    """Facts that may differ from one attempt to the next."""
    parent: Entry | None = None


class Mirror:
    def __init__(self, entry: Entry, run: Location, say: Callable[[str], None]) -> None:
        self.run_id: str | None = None
        self._entry, self._run, self._say = entry, run, say
        self._client: MlflowClient | None = None
        self._ending: _Ending | None = None
        self._wake = threading.Event()
        self._failing = False
        self._reader, self._sent_step = MetricsReader(run), 0
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(
        self, status: str, artifacts: Sequence[str] = (), model: Location | None = None
    ) -> bool:
        """Send the rest, the named files and the model. False if MLflow is out of reach."""
        self._ending = status, artifacts, model
        self._wake.set()
        self._thread.join()
        return not self._failing

    def _follow(self) -> None:
        while True:
            ending = self._ending
            try:
                self._send(ending)
                self._failing = False
            except Exception as error:  # Whatever goes wrong here, training must go on.
                cause = redact(str(error))
                logging.getLogger(__name__).warning("MLflow: %s", cause)
                if not self._failing:
                    self._say(
                        "MLflow is out of reach or refuses this run. Its metrics are kept, and "
                        f"will be sent later. The cause: {textwrap.shorten(cause, 200)}"
                    )
                self._client, self._failing = None, True
            if ending:
                return
            self._wake.wait(_SECONDS_BETWEEN_SENDS)

    def _send(self, ending: _Ending | None) -> None:
        client = self._client = self._client or self._connect()
        assert self.run_id
        rows = [row for row in self._reader.new_rows() if row["step"] > self._sent_step]
        for metrics in _requests(rows):
            client.log_batch(self.run_id, metrics, synchronous=True)
            self._sent_step = metrics[-1].step
        if ending:
            status, artifacts, model = ending
            for name in artifacts:
                client.log_text(self.run_id, (self._run / name).read().decode(), name)
            if model:
                log_model(client, self.run_id, model)
            client.set_terminated(self.run_id, status)

    def _connect(self) -> MlflowClient:
        entry = self._entry
        with _FINDING:
            client, experiment = open_client(entry.uri, entry.experiment)
            run = _find_or_create(client, experiment, entry)
        from mlflow.entities import Param, RunTag

        self.run_id = run.info.run_id
        assert self.run_id
        client.update_run(self.run_id, status="RUNNING")
        client.log_batch(
            self.run_id,
            params=[
                Param(name, redact(str(value))[:6000])
                for name, value in entry.params.items()
                if name not in run.data.params
            ],
            tags=[RunTag(name, redact(str(value))[:8000]) for name, value in entry.tags.items()],
            synchronous=True,
        )
        # The server says how far it got: a request that timed out may still have been stored.
        self._sent_step = int(run.data.metrics.get("step", 0))
        self._reader = MetricsReader(self._run)
        return client


def _find_or_create(client: MlflowClient, experiment: str, entry: Entry) -> Run:
    if found := client.search_runs([experiment], f"tags.`{_IDENTITY_TAG}` = '{entry.identity}'"):
        return found[0]
    tags = {_IDENTITY_TAG: entry.identity}
    if entry.parent:
        tags["mlflow.parentRunId"] = _find_or_create(client, experiment, entry.parent).info.run_id
    return client.create_run(experiment, tags=tags, run_name=entry.name)


def _requests(rows: Sequence[Row]) -> Iterator[list[Metric]]:
    """Batches that end between steps, so that MLflow holds each step whole or not at all."""
    from mlflow.entities import Metric

    batch: list[Metric] = []
    for row in rows:
        metrics = [
            Metric(re.sub(r"[^\w/ -]", "_", name), value, int(row["time"] * 1000), row["step"])
            for name, value in row.items()
            if value is not None and name != "time"
        ]
        if batch and len(batch) + len(metrics) > _METRICS_PER_REQUEST:
            yield batch
            batch = []
        batch += metrics
    if batch:
        yield batch
