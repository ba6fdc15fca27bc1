"""Ingest's --out: only what it wrote is replaced, and nothing blocks a rerun."""

import json
import zipfile

import pytest

from actwise.errors import UserError
from actwise.shards.ingest import ingest
from actwise.shards.pipeline import jobs
from tests.corpus.helpers import chat, decoded, many_chats, options, save


@pytest.fixture
def file(tmp_path):
    return save(tmp_path / "a.jsonl", [*many_chats(3), chat("alone")])


def stop_at(stopping_stage):
    def stop(stage, done, total):
        if (stage, done) == (stopping_stage, total):
            raise KeyboardInterrupt

    return stop


def test_replacing_shards_keeps_the_users_files_even_if_it_is_interrupted(tmp_path, file):
    out = tmp_path / "out"
    ingest([file], out, options(write_dropped=True))
    own = [save(out / name, "mine") for name in ("dropped/notes.txt", "log.txt", ".unfinished/x")]
    with pytest.raises(KeyboardInterrupt):
        ingest([file], out, options(min_turns=3), stop_at("Writing"), overwrite=True)
    with pytest.raises(UserError, match="no finished shards"):
        decoded(out)
    ingest([file], out, options(min_turns=3))
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert list((out / "dropped").iterdir()) == own[:1]
    assert len(decoded(out).dialogs) == 3


def test_a_refused_ingest_leaves_nothing(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.jsonl", json.dumps(chat("a", "b")) + "\nx")
    with pytest.raises(UserError, match="line 2"):
        ingest([tmp_path / "a.zip"], tmp_path / "out", options())
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["dropped/notes.txt", "tokenizer.json"])
def test_unfinished_work_does_not_make_a_users_files_ours(tmp_path, file, name):
    with pytest.raises(KeyboardInterrupt):
        ingest([file], tmp_path / "out", options(), stop_at("Tokenising"))
    own = save(tmp_path / "out" / name, "mine")
    with pytest.raises(UserError, match="Choose a new or empty folder"):
        ingest([file], tmp_path / "out", options())
    assert own.read_text() == "mine"


@pytest.mark.parametrize("content", ['{"name": "app"}', '{"format_version": 1}', "[]", "text"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_a_foreign_manifest_is_refused_and_kept(tmp_path, file, content, overwrite):
    manifest = save(tmp_path / "out/manifest.json", content)
    with pytest.raises(UserError, match="that `actwise ingest` did not write"):
        ingest([file], tmp_path / "out", options(), overwrite=overwrite)
    assert [(path, path.read_text()) for path in manifest.parent.iterdir()] == [(manifest, content)]


def test_a_source_is_never_replaced(tmp_path, file):
    ingest([file], tmp_path / "out", options())
    source = save(tmp_path / "out/dropped/shard-00000.jsonl", many_chats(2))
    with pytest.raises(UserError, match="would replace the source"):
        ingest([source], tmp_path / "out", options(), overwrite=True)


def test_two_ingests_do_not_share_a_folder(tmp_path, file, monkeypatch):
    monkeypatch.setattr("actwise.lease._RENEW_SECONDS", 0.05)

    def start_another(stage, done, total):
        if (stage, done) == ("Tokenising", 0):
            with pytest.raises(UserError, match="is being written by process"):
                ingest([file], tmp_path / "out", options(min_turns=3))

    ingest([file], tmp_path / "out", options(), start_another)
    assert len(decoded(tmp_path / "out").dialogs) == 3


def test_replace_other_keeps_the_same_request_and_replaces_another(tmp_path, file, monkeypatch):
    out = tmp_path / "out"
    first = ingest([file], out, options())
    with monkeypatch.context() as patch:
        patch.delattr(jobs.Runner, "run")
        assert ingest([file], out, options(), replace_other=True) == first
    ingest([save(file, many_chats(5))], out, options(), replace_other=True)
    assert len(decoded(out).dialogs) == 5


def test_options_that_older_shards_lack_count_as_their_defaults(tmp_path, file, monkeypatch):
    out = tmp_path / "out"
    ingest([file], out, options(acts="frames"))
    stored = json.loads((out / "manifest.json").read_text())
    request = stored["report"]["request"]
    del request["known_acts"], request["options"]["where"], request["options"]["keep_markup"]
    request["options"]["acts"] = (
        "9a175ee41038816d"  # As the first release recorded `--acts frames`.
    )
    save(out / "manifest.json", stored)
    monkeypatch.delattr(jobs.Runner, "run")
    assert ingest([file], out, options(acts="frames")).report == stored["report"]
    with pytest.raises(UserError, match="--keep_markup was False, not True"):
        ingest([file], out, options(acts="frames", keep_markup=True))


def test_a_turn_past_the_limit_is_refused_before_it_is_tokenised(tmp_path):
    file = save(tmp_path / "a.jsonl", [chat("a", "b"), chat("a", "x" * (2**20 + 1))])
    with pytest.raises(UserError, match="line 2: it is over the limit of 1 MiB for one turn"):
        ingest([file], tmp_path / "out", options())
    assert ingest([file], tmp_path / "out", options(allow_errors=1)).report["dropped"] == {
        "malformed": 1
    }
