import json

import pytest

from actwise.errors import UserError
from actwise.shards.ingest import ingest
from tests.corpus.helpers import chat, many_chats, options, read, save


def test_of_equal_dialogs_the_labelled_one_stays(tmp_path):
    first = save(tmp_path / "a.jsonl", [chat("a", "b"), chat("a b", "c"), chat("a", "b c")])
    result = read(first, save(tmp_path / "b.jsonl", [chat("a", "b", acts=["hi"]), chat("A", "b")]))
    assert [dialog[1] for dialog in result.dialogs] == ["0> c", "0> b c", "0> b [hi]", "0> b"]
    assert result.report["dropped"] == {"duplicate": 1}


def test_held_out_dialogs_leave_training_whatever_their_case_and_spacing(tmp_path):
    save(tmp_path / "train.jsonl", [chat("I'm in.", "Good"), chat("a", "b"), chat("c", "d")])
    save(tmp_path / "dev.jsonl", [chat("a", "b"), chat("i 'm in .", "good")])
    save(tmp_path / "test.jsonl", [chat("a", "b")])
    result = read(tmp_path)
    assert [(split, dialog[0]) for split, dialog in zip(result.splits, result.dialogs)] == [
        ("valid", "1: i 'm in ."),
        ("test", "1: a"),
        ("train", "1: c"),
    ]
    assert result.report["dropped"] == {"also_held_out": 2, "duplicate": 1}
    assert set(read(tmp_path, splits="hash").splits) == {"train"}


def test_a_benchmark_in_another_format_is_excluded(tmp_path):
    file = save(tmp_path / "a.jsonl", [chat("a", "b"), chat("c", "d")])
    benchmark = save(tmp_path / "b.csv", "chat,role,text,act\n1,user,a,odd\n1,bot,b,odd\n")
    result = read(file, exclude=[str(benchmark)], format="messages")
    assert (result.dialogs, result.report["dropped"]) == ([["1: c", "0> d"]], {"excluded": 1})


def test_holding_out_is_stable_as_a_corpus_grows_and_never_empty(tmp_path):
    def splits(count):
        return read(save(tmp_path / "a.jsonl", many_chats(count)), valid_share=0.05).splits

    assert splits(1) == ["train"]
    assert sorted(splits(3)) == ["train", "train", "valid"]
    assert splits(1000)[:500] == splits(500)
    assert 30 < splits(1000).count("valid") < 70


def test_filters_count_and_write_out_what_they_drop(tmp_path):
    texts = ["see WWW.x.org", "no, No no", "one two three four", "no no", "no way"]
    file = save(tmp_path / "a.jsonl", [*(chat(text, "no", "ok") for text in texts), chat("a", "b")])
    assert not read(file).report["dropped"]
    filters = {"drop_urls": True, "drop_repeats": True, "max_turn_words": 3, "min_turns": 3}
    report = ingest([file], tmp_path / "out", options(write_dropped=True, **filters)).report
    (written,) = (tmp_path / "out/dropped").iterdir()
    dropped = [json.loads(line) for line in written.read_text().splitlines()]
    reasons = {1: "url", 2: "repeated_word", 3: "long_turn", 6: "few_turns"}
    assert {entry["line"]: entry["reason"] for entry in dropped} == reasons
    assert report["dropped"] == dict.fromkeys(reasons.values(), 1)
    assert dropped[0]["turns"] == ["see WWW.x.org", "no", "ok"]


def test_contacts_are_masked_and_other_numbers_stay(tmp_path):
    phones = [
        "+44 20 7946 0958",
        "01223 323737",
        "(415) 555-0132",
        "415.555.0132",
        "06 12 34 56 78",
    ]
    phones += ["020 7946 0958", "4155550132", "1-800-555-0132"]
    others = "On 2024-01-15 at 10:30, pay 1,250.00 for order 88412 or 12 34"
    text = f"Mail é.o+x@b.co.uk. {' or '.join(phones)}"
    result = read(save(tmp_path / "a.jsonl", [chat(text, others)]), mask_contacts=True)
    masked = " or ".join(["[phone]"] * len(phones))
    assert result.dialogs == [[f"1: Mail [email]. {masked}", f"0> {others}"]]


def test_a_message_without_tokens_goes_and_its_neighbours_merge(tmp_path):
    file = save(tmp_path / "a.jsonl", [chat("a", "\u200b", "b", "c")])
    report = ingest([file], tmp_path / "out").report
    assert report["splits"]["train"]["utterances"] == 2
    assert (report["messages"]["empty"], report["messages"]["merged"]) == (1, 1)


def test_nothing_left_is_an_error(tmp_path):
    with pytest.raises(UserError, match=r"All 2 dialogs were dropped \(2 no_reply\)"):
        read(save(tmp_path / "a.jsonl", [chat("a"), chat()]))
