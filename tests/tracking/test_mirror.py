import contextlib

import pytest

from actwise.redaction import redact
from actwise.storage import Location
from actwise.tracking import mirror as mirrors
from actwise.tracking.metrics import MetricsReader, MetricsWriter
from tests import jobs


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


def test_metrics_arrive_once_each_through_outages_and_resumes(tmp_path, monkeypatch):
    monkeypatch.setattr(mirrors, "_SECONDS_BETWEEN_SENDS", 0.2)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    run, port, said = Location.of(tmp_path / "run"), jobs.free_port(), []
    uri = f"http://127.0.0.1:{port}"
    entry = mirrors.Entry(uri, "actwise", "abc", "run", {"data": "s3://key:hunter2@bucket/x"})

    write(run, 1, 700)
    assert not mirrors.Mirror(entry, run, said.append).close("KILLED")
    assert "out of reach" in said[0]

    mirror = mirrors.Mirror(entry, run, said.append)
    with jobs.mlflow_server(tmp_path, port):
        jobs.wait_until(lambda: mirror.run_id)
        jobs.wait_until(lambda: len(jobs.mlflow_steps(uri)[mirror.run_id]) == 700)
    write(run, 601, 900, loss=2.0)  # As after a resume from step 600.
    jobs.wait_until(lambda: len(said) == 3)
    with jobs.mlflow_server(tmp_path, port):
        assert mirror.close("FINISHED")
        assert jobs.mlflow_steps(uri) == {mirror.run_id: [*range(1, 901)]}
        stored = mirrors.open_client(uri, "actwise")[0].get_run(mirror.run_id)
    assert (stored.info.status, stored.data.params) == ("FINISHED", {"data": "s3://bucket/x"})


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
