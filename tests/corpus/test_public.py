import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from actwise.corpus import public
from actwise.errors import UserError
from actwise.shards.ingest import ingest
from tests.corpus.helpers import many_chats, options

CONTENT = json.dumps(many_chats(1500)).encode()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Hangs up after each 100 kB of a file."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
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
        server.asked = []
        monkeypatch.setenv(public.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever).start()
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


def test_ranges_of_files_are_spelt_out():
    paths = public.corpora()["sgd"].paths()
    assert (paths[0], paths[-1]) == ("train/dialogues_001.json", "test/dialogues_034.json")
