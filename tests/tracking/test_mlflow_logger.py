import contextlib
import dataclasses
import select
import socket
import socketserver
import threading
import uuid

import pytest

from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking import mlflow_logger
from actwise.tracking.metrics import MetricsReader, MetricsWriter
from actwise.training.tracker import conclude
from tests import jobs


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    port = jobs.free_port()
    with jobs.mlflow_server(tmp_path_factory.mktemp("mlflow"), port):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def client(server):
    return mlflow_logger.open_client(server, "actwise")[0]


@pytest.fixture
def mlflow_run(server):
    """A new run in an experiment of its own."""
    return mlflow_logger.MlflowRun(server, uuid.uuid4().hex, uuid.uuid4().hex, "run", {})


@pytest.fixture
def run(tmp_path):
    run = Location.of(tmp_path / "run")
    write(run, 1, 3)
    (run / "config.yaml").write(b"")
    (run / "summary.json").write_record(1, {"best_step": 3})
    return run


@contextlib.contextmanager
def reachable(server, port):
    """Forwards a port to the server. Leaving the block cuts every connection, as an outage does."""
    is_cut = threading.Event()

    class Forwarder(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", server.rpartition(":")[2])) as upstream:
                other_end = {self.request: upstream, upstream: self.request}
                while not is_cut.is_set():
                    for end in select.select(list(other_end), [], [], 0.05)[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        other_end[end].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", port), Forwarder, False) as forwarder:
        forwarder.allow_reuse_address = True
        forwarder.server_bind()
        forwarder.server_activate()
        threading.Thread(target=forwarder.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            is_cut.set()
            forwarder.shutdown()


def write(run, first, last, loss=1.0):
    with contextlib.closing(MetricsWriter(run, first - 1)) as writer:
        for step in range(first, last + 1):
            writer.write({"step": step, "loss": loss, "nan": float("nan"), "time": step + loss})


def test_a_reader_follows_a_file_that_is_cut_back(tmp_path):
    run = Location.of(tmp_path)
    reader = MetricsReader(run)
    write(run, 1, 4)
    assert [row["step"] for row in reader.new_rows()] == [1, 2, 3, 4]
    assert reader.new_rows() == []
    write(run, 5, 6)
    assert [row["step"] for row in reader.new_rows()] == [5, 6]
    write(run, 3, 7, loss=0.125)
    assert [row["loss"] for row in reader.new_rows()] == [1, 1] + [0.125] * 5


def test_metrics_arrive_once_each_through_outages_and_resumes(server, tmp_path, monkeypatch):
    monkeypatch.setattr(mlflow_logger, "_SECONDS_BETWEEN_SENDS", 0.2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    run, port, said = Location.of(tmp_path / "run"), jobs.free_port(), []
    uri = f"http://127.0.0.1:{port}"
    mlflow_run = mlflow_logger.MlflowRun(
        uri, "actwise", "abc", "run", {"data": "s3://key:hunter2@bucket/x"}
    )

    earlier = jobs.mlflow_steps(server)
    write(run, 1, 700)
    assert not mlflow_logger.MlflowLogger(mlflow_run, run, said.append).close("KILLED")
    assert "out of reach" in said[0]

    logger = mlflow_logger.MlflowLogger(mlflow_run, run, said.append)
    jobs.wait_until(lambda: len(said) == 2)
    with reachable(server, port):
        jobs.wait_until(lambda: logger.run_id)
        jobs.wait_until(lambda: len(jobs.mlflow_steps(uri)[logger.run_id]) == 700)
    write(run, 601, 900, loss=2.0)  # As after a resume from step 600.
    jobs.wait_until(lambda: len(said) == 3)
    with reachable(server, port):
        assert logger.close("FINISHED")
        assert jobs.mlflow_steps(uri) == earlier | {logger.run_id: [*range(1, 901)]}
        stored = mlflow_logger.open_client(uri, "actwise")[0].get_run(logger.run_id)
    assert (stored.info.status, stored.data.params) == ("FINISHED", {"data": "s3://bucket/x"})


def test_no_act_name_keeps_metrics_out_and_different_names_stay_apart(client, mlflow_run, run):
    acts = ["inform", "/x", "y/n/", "..", "a//b", "a+b", "a?b", "查询", "x" * 240, "x" * 241]
    values = {f"valid/act_f1/{act}": float(number) for number, act in enumerate(acts)}
    with contextlib.closing(MetricsWriter(run, 0)) as writer:
        writer.write({"step": 1, "time": 1.0} | values)
    logger = mlflow_logger.MlflowLogger(mlflow_run, run, print)
    assert logger.close("FINISHED")
    metrics = client.get_run(logger.run_id).data.metrics
    assert metrics.pop("step") == 1 and sorted(metrics.values()) == list(values.values())
    assert {"valid/act_f1/inform", "valid/act_f1/查询"} < metrics.keys()


def test_a_deleted_experiment_is_a_refusal_and_another_takes_the_whole_run(client, mlflow_run, run):
    client.delete_experiment(client.create_experiment(mlflow_run.experiment))
    said = []
    assert not conclude(run, mlflow_run, None, said.append)["mlflow_complete"]
    assert "refuses" in said[0] and "is deleted" in said[0] and "--experiment" in said[0]
    assert "later" not in " ".join(said)

    summary = conclude(run, dataclasses.replace(mlflow_run, experiment="another"), None, print)
    assert summary["mlflow_complete"]
    assert len(client.get_metric_history(summary["mlflow_run_id"], "loss")) == 3


def test_a_deletion_during_a_run_is_not_reported_as_a_delay(client, mlflow_run, run):
    said = []
    logger = mlflow_logger.MlflowLogger(mlflow_run, run, said.append)
    jobs.wait_until(lambda: logger.run_id and client.get_run(logger.run_id).data.metrics)
    client.delete_experiment(client.get_run(logger.run_id).info.experiment_id)
    write(run, 4, 5)
    assert not logger.close("FINISHED")
    assert "refuses" in said[0] and "later" not in said[0]


def test_a_finished_run_follows_the_flag_then_the_variables_then_the_default(
    client, mlflow_run, run, monkeypatch
):
    def experiment(flag):
        summary = conclude(run, dataclasses.replace(mlflow_run, experiment=flag), None, print)
        stored = client.get_run(summary["mlflow_run_id"])
        return client.get_experiment(stored.info.experiment_id).name

    assert experiment(None) == "actwise"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", client.create_experiment("by id"))
    assert experiment(None) == "by id"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "by name")
    assert experiment(None) == "by name"
    assert experiment("by flag") == "by flag"


def test_the_default_experiment_on_databricks_is_a_workspace_path(server, client, monkeypatch):
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")  # So that it asks nothing but this server.
    monkeypatch.setenv("DATABRICKS_HOST", server)
    monkeypatch.setenv("DATABRICKS_TOKEN", "token")
    _, experiment = mlflow_logger.open_client("databricks", None)
    assert client.get_experiment(experiment).name == "/Shared/actwise"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("at https://me:pa/ss@host:5000/x.", "at https://host:5000/x."),
        ("postgresql://me:p@ss@host/db", "postgresql://host/db"),
        ("s3://b/x?region=eu&secret_key=abc&y=1", "s3://b/x?region=eu&secret_key=***&y=1"),
        ("https://host/x?X-Amz-Signature=abc", "https://host/x?X-Amz-Signature=***"),
        ("denied for very-secret-value", "denied for ***"),
        ("http://127.0.0.1:5000/a me@example.org", "http://127.0.0.1:5000/a me@example.org"),
    ],
)
def test_credentials_are_taken_out_of_text(text, expected, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "very-secret-value")
    assert redact(text) == expected
