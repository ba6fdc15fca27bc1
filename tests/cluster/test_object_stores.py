"""Runs whose --out is on a mock of S3 or of GCS."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import actwise
from actwise import lease
from actwise.storage import Location
from actwise.tracking.metrics import METRICS, MetricsReader, MetricsWriter
from tests import jobs

RENEWALS, UPLOADS = 1800, 720
"""An hour's worth of each."""


@pytest.fixture(params=["s3", "gcs"])
def out(request, tmp_path):
    port = jobs.free_port()
    query = f"scheme=http&endpoint_override=127.0.0.1:{port}"
    if request.param == "s3":
        with jobs.server(port, sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port):
            jobs.request("PUT", f"http://127.0.0.1:{port}/bucket")
            yield f"s3://key:secret@bucket/run?region=us-east-1&{query}"
        return
    words = "gcp_storage_emulator", "start", "--host=127.0.0.1", "--default-bucket=bucket", "-M"
    with jobs.server(port, sys.executable, "-m", *words, "--port", port, cwd=tmp_path):
        yield f"gs://anonymous@bucket/run?retry_limit_seconds=5&{query}"


def test_folders_without_marker_objects_are_listed_and_removed(out):
    run = Location.of(out)
    for file in (run / "a" / "deep" / "file", run / "ab" / "file", run / "file"):
        file.write(b"x")
    assert [child.name for child in run.children()] == ["a", "ab", "file"]
    (run / "a").remove()
    assert [child.name for child in run.children()] == ["ab", "file"]


@pytest.mark.large
def test_a_job_trains_and_is_extended_there(out, toy_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for steps in (3, 6):
        actwise.pretrain(**toy_settings | {"out": out, "steps": steps})
    assert [row["step"] for row in MetricsReader(Location.of(out)).new_rows()] == [*range(1, 7)]
    assert actwise.load(out).reply("i need a taxi")["content"]


@pytest.mark.large
def test_a_run_survives_an_hours_rewrites_while_it_is_read(out, toy_settings, monkeypatch):
    renewals, write_json, write = [], Location.write_json, MetricsWriter.write

    def counted(file, value):
        write_json(file, value)
        renewals.extend([value] * (file.name == lease.LEASE))

    def uploaded(writer, row):
        while len(renewals) < row["step"] * RENEWALS / UPLOADS:
            time.sleep(0.01)
        write(writer, row)
        writer.flush()

    monkeypatch.setattr(lease, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(Location, "write_json", counted)
    monkeypatch.setattr(MetricsWriter, "write", uploaded)
    settings = {"steps": UPLOADS, "batch": 2, "checkpoint_every": 60}
    reader, followed = MetricsReader(Location.of(out)), []
    with ThreadPoolExecutor(1) as thread:
        training = thread.submit(jobs.train_here, out, toy_settings, settings)
        while not training.done():
            followed += reader.new_rows()
            time.sleep(0.02)
    assert training.result()["best_step"] and len(renewals) >= RENEWALS
    stored = list(map(json.loads, (Location.of(out) / METRICS).read().splitlines()))
    assert followed + reader.new_rows() == stored
    assert [row["step"] for row in stored] == [*range(1, UPLOADS + 1)]
