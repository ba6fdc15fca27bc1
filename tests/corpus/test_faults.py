import gzip
import json
import zipfile

import pytest

from actwise.corpus import limits
from actwise.errors import UserError
from tests.corpus.helpers import chat, many_chats, read, save

GOOD = json.dumps(chat("a", "b")).encode()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"messages": [', "truncated"),
        (b'{"turns": []}', "missing required field `messages`"),
        (b'{"messages": [{"role": "user", "content": 3}]}', r"got `int`.*messages\[0\].content"),
        (b'{"messages": [{"role": "user", "text": "a"}]}', "no `content`"),
        (b'{"messages": [], "split": "later"}', "split 'later'"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "not UTF-8"),
        (b'{"x": ' + b"[" * 100_000, "nested too deeply"),
        (json.dumps(chat(*"ab" * 2**15)).encode(), "65,535 turns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_line_stops_the_job_unless_allowed(tmp_path, line, cause):
    file = save(tmp_path / "a.jsonl", b"\n".join([GOOD, b"", line]))
    with pytest.raises(UserError, match=f"a.jsonl, line 3: .*{cause}"):
        read(file)
    result = read(file, allow_errors=1)
    assert (len(result.dialogs), result.report["dropped"]) == (1, {"malformed": 1})


def test_more_errors_than_allowed(tmp_path):
    with pytest.raises(UserError, match=r"line 3: .* more than 1 malformed"):
        read(save(tmp_path / "a.jsonl", GOOD + b"\nx\ny"), allow_errors=1)


def test_a_record_in_a_document_is_named_by_its_line(tmp_path):
    def record(text):
        return {"conversation_id": 1, "utterances": [{"speaker": "user", "text": text}]}

    for wrong, cause in ((record(5), "not a string"), ({"conversation_id": 2}, "key 'utterances'")):
        with pytest.raises(UserError, match=f"a.json, line 11.*{cause}"):
            read(save(tmp_path / "a.json", [record("a"), wrong]))
    with pytest.raises(UserError, match=r"a.json, line 3: JSON is malformed"):
        read(save(tmp_path / "a.json", b"[\n" + GOOD + b",\n]"))


def test_mistakes_in_naming_sources(tmp_path):
    with pytest.raises(UserError, match=r"does not exist\. Did you mean 'multiwoz'"):
        read("multiwos")
    with pytest.raises(UserError, match="holds no files"):
        read(tmp_path)
    with pytest.raises(UserError, match="Did you mean 'sharegpt'"):
        read(tmp_path, format="share-gpt")
    with pytest.raises(UserError, match="it is empty"):
        read(save(tmp_path / "a.jsonl", ""))


def test_a_folders_unreadable_table_is_not_passed_over(tmp_path):
    save(tmp_path / "a.jsonl", GOOD)
    save(tmp_path / "b.csv", "x,y\n1,2\n")
    with pytest.raises(UserError, match=r"b\.csv"):
        read(tmp_path)
    assert len(read(tmp_path / "*.jsonl").dialogs) == 1


def test_a_cut_off_download(tmp_path):
    whole = gzip.compress(save(tmp_path / "a.jsonl", many_chats(2000)).read_bytes())
    with pytest.raises(UserError, match=r"Cannot read .*a\.gz"):
        read(save(tmp_path / "a.gz", whole[:-200]), allow_errors=9)


def test_a_damaged_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.jsonl", GOOD)
    whole = (tmp_path / "a.zip").read_bytes()
    for damaged in (whole[:-30], whole.replace(b"user", b"usar")):
        with pytest.raises(UserError, match=r"Cannot read .*a\.zip"):
            read(save(tmp_path / "a.zip", damaged))


def test_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "EXPANSION_FLOOR_BYTES", 10_000)
    monkeypatch.setattr(limits, "RECORD_BYTES", 1000)
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 1000)
    padded = GOOD + b"\n" * 1_000_000
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jsonl", padded)
    for file, cause in {
        tmp_path / "a.zip": "unpacks to over 200 times",
        save(tmp_path / "a.gz", gzip.compress(padded)): "unpacks to over 200 times",
        save(tmp_path / "a.jsonl", [chat("a", "b"), chat("a" * 5000, "b")]): "line 2: .* limit",
        save(tmp_path / "a.json", many_chats(20)): "Save it as JSON Lines",
    }.items():
        with pytest.raises(UserError, match=cause):
            read(file)


def test_an_archives_names_cannot_leave_the_work_folder(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("../" * 20 + f"{tmp_path}/outside.jsonl", GOOD)
    assert len(read(tmp_path / "a.zip").dialogs) == 1
    assert not (tmp_path / "outside.jsonl").exists()
