"""What ingest says about how it read the files, and text that the tokenizer cannot spell."""

import pytest

from actwise.cli.main import main
from actwise.errors import UserError
from actwise.shards.format import Manifest
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.shards.summary import reading_notes
from actwise.storage import Location
from tests.corpus.helpers import chat, many_chats, options, save, table


@pytest.fixture(scope="module")
def words(tmp_path_factory):
    """Options whose tokenizer knows only the words of `many_chats`."""
    digits = [f"{prefix}{digit}" for prefix in ("", "##") for digit in range(10)]
    vocabulary = ["[UNK]", "[CLS]", "[SEP]", "question", "answer", "thanks", "bye", *digits]
    file = save(tmp_path_factory.mktemp("words") / "vocab.txt", "\n".join(vocabulary))
    return IngestOptions(tokenizer=str(file.parent))


def chinese(count):
    return [chat(f"我的水壶盖子裂开了 {n}", "请问是哪种颜色") for n in range(count)]


def test_text_that_cannot_be_spelt_stops_the_job(tmp_path, words):
    with pytest.raises(UserError, match=r"cannot spell .*a\.jsonl: 94%.*multilingual"):
        ingest([save(tmp_path / "a.jsonl", chinese(1))], tmp_path / "out", words)


@pytest.mark.parametrize("in_one_file", [True, False])
def test_it_does_not_hide_in_a_larger_corpus(tmp_path, words, in_one_file):
    large = save(tmp_path / "logs/en.jsonl", many_chats(2000))
    if in_one_file:
        save(tmp_path / "logs/zh.jsonl", chinese(15))
    else:
        for number, record in enumerate(chinese(3)):
            save(tmp_path / f"zh/{number}.jsonl", [record])
    sources = [large.parent] if in_one_file else [large, tmp_path / "zh"]
    with pytest.raises(UserError, match=r"cannot spell \S+/zh"):
        ingest(sources, tmp_path / "out", words)


def test_a_few_emoji_are_reported_and_stop_nothing(tmp_path, words):
    save(tmp_path / "logs/a.jsonl", many_chats(3))
    emoji = save(tmp_path / "logs/b.jsonl", [chat("thanks 🫖 🪴", "bye")])
    manifest = ingest([tmp_path / "logs"], tmp_path / "out", words)
    assert manifest.report["reading"][0]["unknown_share_by_file"][str(emoji)] == 0.5
    assert "and 1 more: messages" in (line := reading_notes(manifest)[0])
    assert "9.1% unknown tokens (50.0% in b.jsonl)" in line


def test_the_notes_give_columns_speakers_and_order(tmp_path):
    rows = ["1,bo@x.org,a,2,x", "1,Ann,b,3,x", "1,system,c,4,x"]
    file = table(tmp_path, "Chat,From,Body,Turn,Team", *rows)
    flags = options(user=["bo@x.org"], mask_contacts=True)
    assert reading_notes(ingest([file], tmp_path / "out", flags)) == [
        f"{file}: table, ordered by Turn, 0.0% unknown tokens",
        "  columns: text = Body; speaker = From; dialog = Chat; order = Turn",
        "  not read: Team",
        "  speakers: assistant = Ann; user = [email]; not speech = system",
    ]


def test_inspect_says_what_a_tasks_shards_are(tmp_path, capfd):
    manifest = Manifest("own task", "", [], [], {"world": ""})
    manifest.write(Location.of(tmp_path))
    assert main(["inspect", str(tmp_path)]) == 2
    assert "the shards of a fine-tuning run" in capfd.readouterr().err
    assert reading_notes(manifest) == []
