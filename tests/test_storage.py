"""Reads from S3 and GCS while the object is replaced."""

import hashlib
import sys

import pytest
import requests

from actwise import storage
from actwise.storage import Location
from tests import jobs, object_store

SHORT, LONG, SAME_SIZE = b"a" * 10, b"b" * 40, b"c" * 40
URIS = {
    "s3": "s3://key:secret@bucket/file?region=us-east-1",
    "gcs": "gs://anonymous@bucket/file?retry_limit_seconds=5",
}


@pytest.fixture(scope="module")
def endpoint():
    port = jobs.free_port()
    with jobs.server(port, sys.executable, object_store.__file__, port):
        yield f"127.0.0.1:{port}"


@pytest.fixture(params=URIS)
def file_with(request, endpoint):
    """Makes a file whose versions follow each other, one for each request."""

    def make(versions):
        texts = [version and version.decode() for version in versions]
        requests.put(f"http://{endpoint}", json=texts).raise_for_status()
        return Location.of(f"{URIS[request.param]}&scheme=http&endpoint_override={endpoint}")

    return make


@pytest.mark.parametrize("offset", [0, 20])
@pytest.mark.parametrize(("old", "new"), [(SHORT, LONG), (LONG, SHORT), (LONG, SAME_SIZE)])
def test_a_read_gives_one_whole_version(file_with, old, new, offset):
    for requests_before in range(1, 6):
        file = file_with([old] * requests_before + [new])
        assert file.read(offset) in (old[offset:], new[offset:])


def test_a_copy_and_a_checksum_are_of_one_whole_version(file_with, tmp_path):
    checksums = [hashlib.sha256(version).hexdigest() for version in (SHORT, LONG)]
    for requests_before in range(1, 6):
        versions = [SHORT] * requests_before + [LONG]
        file_with(versions).copy_to(Location.of(tmp_path / "copy"))
        assert (tmp_path / "copy").read_bytes() in (SHORT, LONG)
        assert file_with(versions).checksum() in checksums


def test_a_file_that_is_removed_during_a_read_is_not_found(file_with):
    with pytest.raises(FileNotFoundError):
        file_with([LONG, None]).read()


def test_a_read_gives_up_on_a_file_that_changes_at_every_request(file_with, monkeypatch):
    monkeypatch.setattr(storage, "_READ_ATTEMPTS", 3)
    with pytest.raises(OSError, match="was replaced during each of 3 reads"):
        file_with([b"x" * size for size in range(1, 100)]).read()
