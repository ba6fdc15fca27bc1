"""Copies a run's metrics file to MLflow, from its own thread. An outage only delays it."""

import hashlib
import json
import logging
import re
import textwrap
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking.client import is_refusal, open_client
from actwise.tracking.metrics import MetricsReader, MetricsRow
from actwise.tracking.pyfunc import log_model

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Run

_FINDING = threading.Lock()  # A sweep's mirrors must not each create its parent.
_IDENTITY_TAG = "actwise.id"
_DESCRIPTION_TAG = "mlflow.note.content"
_METRICS_PER_REQUEST = 1000  # MLflow's limit.
_SECONDS_BETWEEN_SENDS = 10
_LONGEST_NAME = 250  # MLflow's limit, for metrics and runs alike.
_NAME_PART = re.compile(r"[\w -][\w .-]*")
_OUTAGE = "MLflow is out of reach. The metrics are kept, and will be sent later. The cause: {}"
_REFUSAL = "MLflow refuses this run, so its metrics are only in metrics.jsonl. The cause: {}"


@dataclass(frozen=True)
class MlflowRun:
    """A run as MLflow knows it. `identity` finds it again, however often it resumes."""

    uri: str
    experiment: str | None
    """With None, MLflow's environment variables decide, or else the default."""
    identity: str
    name: str
    params: Mapping[str, Any]
    tags: Mapping[str, Any] = field(default_factory=dict)
    """Facts that may differ from one attempt to the next."""
    parent: MlflowRun | None = None
    datasets: Mapping[str, tuple[str, str]] = field(default_factory=dict)
    """Each one's fingerprint and place, by its name."""


@dataclass(frozen=True)
class Results:
    """What MLflow shows of a finished run."""

    artifacts: Sequence[str] = ()
    """Files of the run's folder."""
    description: str = ""
    """In Markdown."""
    scores: Mapping[str, Any] = field(default_factory=dict)
    """The kept model's."""
    tags: Mapping[str, Any] = field(default_factory=dict)
    model: Location | None = None
    model_step: int = 0


class MlflowLogger:
    def __init__(self, mlflow_run: MlflowRun, run: Location, say: Callable[[str], None]) -> None:
        self.run_id: str | None = None
        self._entry, self._run, self._say = mlflow_run, run, say
        self._client: MlflowClient | None = None
        self._ending: tuple[str, Results] | None = None
        self._wake = threading.Event()
        self._failure: str | None = None
        self._reader, self._sent_step = MetricsReader(run), 0
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def close(self, status: str, results: Results | None = None) -> bool:
        """Send the rest, and the results. False if MLflow did not take them."""
        self._ending = status, results or Results()
        self._wake.set()
        self._thread.join()
        return self._failure is None

    @property
    def remedy(self) -> str:
        """What the user should do after a `close` that returned False."""
        if self._failure == _REFUSAL:
            return "Once the cause of its refusal is put right, run the same command again."
        return "Run the same command again to send the rest."

    def _follow(self) -> None:
        while True:
            ending = self._ending
            try:
                self._send(ending)
                self._failure = None
            except Exception as error:  # Whatever goes wrong here, training must go on.
                cause = redact(str(error))
                logging.getLogger(__name__).warning("MLflow: %s", cause)
                failure = _REFUSAL if is_refusal(error) else _OUTAGE
                if failure != self._failure:
                    self._say(failure.format(textwrap.shorten(cause, 400)))
                self._client, self._failure = None, failure
            if ending:
                return
            self._wake.wait(_SECONDS_BETWEEN_SENDS)

    def _send(self, ending: tuple[str, Results] | None) -> None:
        client = self._client = self._client or self._connect()
        assert self.run_id
        rows = [row for row in self._reader.new_rows() if row["step"] > self._sent_step]
        for metrics in _requests(rows):
            client.log_batch(self.run_id, metrics, synchronous=True)
            self._sent_step = metrics[-1].step
        if ending:
            self._send_results(client, self.run_id, ending[1])
            client.set_terminated(self.run_id, ending[0])

    def _send_results(self, client: MlflowClient, run_id: str, results: Results) -> None:
        for name in results.artifacts:
            client.log_text(run_id, (self._run / name).read().decode(), name)
        described = {_DESCRIPTION_TAG: results.description} if results.description else {}
        client.log_batch(run_id, tags=_tags({**results.tags, **described}), synchronous=True)
        # MLflow's tables show a metric's last value, so the kept model's come after the last step.
        shown = client.get_run(run_id).data.metrics
        scores = {n: v for n, v in results.scores.items() if shown.get(_metric_name(n)) != v}
        for metrics in _requests([scores | {"step": self._sent_step + 1, "time": time.time()}]):
            client.log_batch(run_id, [m for m in metrics if m.key != "step"], synchronous=True)
        if results.model:
            log_model(client, run_id, results.model, results.model_step)

    def _connect(self) -> MlflowClient:
        mlflow_run = self._entry
        with _FINDING:
            client, experiment = open_client(mlflow_run.uri, mlflow_run.experiment)
            run = _find_or_create(client, experiment, mlflow_run)
        from mlflow.entities import Param

        self.run_id = run.info.run_id
        assert self.run_id
        client.update_run(self.run_id, status="RUNNING")
        client.log_batch(
            self.run_id,
            params=[
                Param(name, redact(str(value))[:6000])
                for name, value in mlflow_run.params.items()
                if name not in run.data.params
            ],
            tags=_tags(mlflow_run.tags),
            synchronous=True,
        )
        if mlflow_run.datasets:
            client.log_inputs(
                self.run_id, [_dataset(n, *d) for n, d in mlflow_run.datasets.items()]
            )
        # The server says how far it got: a request that timed out may still have been stored.
        self._sent_step = int(run.data.metrics.get("step", 0))
        self._reader = MetricsReader(self._run)
        return client


def _tags(values: Mapping[str, Any]) -> list[Any]:
    from mlflow.entities import RunTag

    return [RunTag(name, redact(str(value))[:8000]) for name, value in values.items()]


def _dataset(name: str, fingerprint: str, place: str) -> Any:
    from mlflow.entities import Dataset, DatasetInput, InputTag

    dataset = Dataset(redact(name)[:200], fingerprint, "local", json.dumps({"uri": place}))
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def find_run(client: MlflowClient, experiments: list[str], identity: str) -> Run | None:
    return next(
        iter(client.search_runs(experiments, f"tags.`{_IDENTITY_TAG}` = '{identity}'")), None
    )


def _find_or_create(client: MlflowClient, experiment: str, mlflow_run: MlflowRun) -> Run:
    if found := find_run(client, [experiment], mlflow_run.identity):
        return found
    tags = {_IDENTITY_TAG: mlflow_run.identity}
    if mlflow_run.parent:
        tags["mlflow.parentRunId"] = _find_or_create(
            client, experiment, mlflow_run.parent
        ).info.run_id
    return client.create_run(experiment, tags=tags, run_name=mlflow_run.name[:_LONGEST_NAME])


def _requests(rows: Sequence[MetricsRow]) -> Iterator[list[Metric]]:
    """Batches that end between steps, so that MLflow holds each step whole or not at all."""
    from mlflow.entities import Metric

    batch: list[Metric] = []
    for row in rows:
        metrics = [
            Metric(_metric_name(name), value, int(row["time"] * 1000), row["step"])
            for name, value in row.items()
            if value is not None and name != "time"
        ]
        if batch and len(batch) + len(metrics) > _METRICS_PER_REQUEST:
            yield batch
            batch = []
        batch += metrics
    if batch:
        yield batch


def _metric_name(name: str) -> str:
    """A name that MLflow takes. It refuses a whole request for one bad name, such as an act's."""
    if len(name) <= _LONGEST_NAME and all(map(_NAME_PART.fullmatch, name.split("/"))):
        return name
    suffix = "-" + hashlib.sha256(name.encode()).hexdigest()[:6]  # Keeps different names apart.
    parts = [re.sub(r"[^\w -]", "_", part) or "_" for part in name.split("/")]
    return "/".join(parts)[: _LONGEST_NAME - len(suffix)] + suffix
