import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actwise.corpus.io import public
from actwise.errors import UserError
from actwise.shards.ingest import ingest
from tests.corpus.helpers import many_chats, options

CONTENT = json.dumps(many_chats(1500)).encode()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Gives its `answers` first, and then hangs up after each 100 kB of a file."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.server.answers:
                status, headers, body = self.server.answers.pop(0)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(body)
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1])
            self.server.asked.append((self.path, start))
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(CONTENT) - start))
            self.end_headers()
            self.wfile.write(CONTENT[start : start + 100_000])

    corpus = public.Corpus("Toy, by us", "CC0", "us/toy", "abc123", ["train/{08..08}.json"])
    monkeypatch.setattr(public, "corpora", lambda: {"toy": corpus})
    monkeypatch.setenv("ACTWISE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.answers = [], []
        monkeypatch.setenv(public.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_download_is_pinned_resumed_cached_and_shows_its_licence(server, tmp_path):
    said = []
    with pytest.raises(UserError, match="Run the command again"):
        ingest(["toy"], tmp_path / "a", options())
    manifest = ingest(["toy"], tmp_path / "a", options(), say=said.append)
    assert manifest.report["splits"]["train"]["dialogs"] == 1500
    assert "Licence: CC0" in said[0]
    paths, starts = zip(*server.asked)
    assert set(paths) == {"/us/toy/abc123/train/08.json"}
    assert list(starts) == sorted(set(starts))
    assert ingest(["toy"], tmp_path / "b", options()).fingerprint == manifest.fingerprint
    assert len(server.asked) == len(paths)


@pytest.mark.parametrize(
    "page", [b"<html>Sign in</html>", b'{"error": "denied"}', CONTENT[:99]], ids=len
)
def test_a_proxys_page_is_not_cached(server, page):
    server.answers = [(200, {}, page)] * 3 + [(200, {}, CONTENT)] * 2
    with pytest.raises(UserError, match="not the published file"):
        public.download("toy", print)
    file = public.download("toy", print) / "train/08.json"
    assert file.read_bytes() == CONTENT
    file.write_bytes(page)
    public.download("toy", print)
    assert file.read_bytes() == CONTENT


def test_a_download_must_match_its_checksum(server):
    public.corpora()["toy"].sha256 = {"train/08.json": hashlib.sha256(CONTENT).hexdigest()}
    server.answers = [(200, {}, CONTENT.replace(b"bye", b"hey")), (200, {}, CONTENT)]
    assert (public.download("toy", print) / "train/08.json").read_bytes() == CONTENT


def test_a_busy_server_is_given_the_time_that_it_asks_for(server, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    server.answers = [(429, {"Retry-After": 7}, b""), (200, {}, CONTENT)]
    public.download("toy", print)
    assert 7 in waits


def test_every_checksum_is_of_a_listed_file():
    assert all(set(corpus.sha256) <= set(corpus.paths()) for corpus in public.corpora().values())


def test_ranges_of_files_are_spelt_out():
    paths = public.corpora()["sgd"].paths()
    assert (paths[0], paths[-1]) == ("train/dialogues_001.json", "test/dialogues_034.json")
