"""Each format on a small input of our own, with the quirks of the published files."""

import gzip
import io
import json
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwise.corpus.dialog import Dialog, Message
from actwise.corpus.formats import FORMATS, reader
from actwise.corpus.io.sample import SAMPLE
from actwise.errors import UserError
from tests.corpus.helpers import chat, read, save

TEXTS = st.text(st.characters(exclude_categories=["Cs", "Cc", "Zs", "Zl", "Zp"]), min_size=1)


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, member in members.items():
            archive.writestr(
                name, member if isinstance(member, str | bytes) else json.dumps(member)
            )
    return content.getvalue()


def test_only_speech_is_kept_and_a_speakers_messages_form_one_turn(tmp_path):
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "User", "content": " Hi ", "acts": "hi"},
        {"role": "user", "content": [{"type": "text", "text": "Rain?"}, {"type": "image_url"}]},
        {"role": "assistant", "content": "Checking.", "acts": ["affirm"]},
        {"role": "assistant", "tool_calls": [{"id": "1"}]},
        {"role": "tool", "content": "{}"},
        {"role": "assistant", "content": "No.", "acts": ["Negate", "affirm"]},
        {"role": "user", "content": "Good", "acts": []},
        {"role": "assistant", "content": "Whatever", "weight": 0},
    ]
    result = read(save(tmp_path / "a.jsonl", [{"messages": messages}]))
    assert result.dialogs == [
        ["1: Hi Rain? [hi]", "0> Checking. No. [affirm negate]", "1: Good", "0: Whatever"]
    ]
    assert result.report["messages"] == {"read": 9, "not_speech": 2, "empty": 1, "merged": 2}


def test_an_opening_turn_is_no_reply_and_peers_are_numbered_as_they_speak(tmp_path):
    def said(*roles):
        return {"messages": [{"role": r, "content": f"{r}{at}"} for at, r in enumerate(roles)]}

    file = save(tmp_path / "a.jsonl", [said("bot", "x", "bot"), said("z", "y", "x", "z")])
    assert read(file).dialogs == [
        ["0: bot0", "1: x1", "0> bot2"],
        ["0: z0", "1> y1", "2> x2", "0> z3"],
    ]
    assert read(file, assistant=["Y"]).dialogs[1] == ["1: z0", "0> y1", "1: x2", "1: z3"]


@given(st.lists(st.lists(TEXTS, min_size=2, max_size=5), min_size=1, max_size=4))
def test_every_container_gives_the_same_dialogs(tmp_path_factory, dialogs):
    folder, records = tmp_path_factory.mktemp("containers"), [chat(*texts) for texts in dialogs]
    lines = "\r\n\r\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    save(folder / "a.jsonl", "\ufeff" + lines)
    save(folder / "b.json", records)
    save(folder / "c.bin", pa.compress(lines.encode(), "zstd", asbytes=True))
    save(
        folder / "d.zip", zipped(**{"inner.zip": zipped(**{"x.gz": gzip.compress(lines.encode())})})
    )
    pq.write_table(pa.Table.from_pylist(records), folder / "e.parquet")
    expected = [[("1: ", "0> ")[at % 2] + text for at, text in enumerate(d)] for d in dialogs]
    assert read(folder, deduplicate=False).dialogs == 5 * expected


def test_sharegpt(tmp_path):
    speakers = ["system", "human", "function_call", "observation", "gpt"]
    record = {"conversations": [{"from": name, "value": name} for name in speakers]}
    assert read(save(tmp_path / "a.json", [record])).dialogs == [["1: human", "0> gpt"]]


def test_sgd_keeps_its_splits_though_ids_repeat_and_passes_over_paperwork(tmp_path):
    for split in ("train", "dev", "test"):
        turns = [
            {
                "speaker": who,
                "utterance": split,
                "frames": [{"actions": [{"act": a} for a in acts]}],
            }
            for who, acts in (("USER", ["SELECT"]), ("SYSTEM", ["OFFER", "INFORM_COUNT"]))
        ]
        save(tmp_path / split / "dialogues_001.json", [{"dialogue_id": "1_0", "turns": turns}])
    save(tmp_path / "dev/schema.json", [{"service_name": "x"}])
    save(tmp_path / "LICENSE.txt", "Terms")
    result = read(tmp_path)
    assert result.dialogs[0] == ["1: dev [affirm]", "0> dev [inform offer]"]
    assert result.splits == ["valid", "test", "train"]
    assert [name.split("/")[-1] for name in result.report["passed_over"]] == [
        "LICENSE.txt",
        "schema.json",
    ]


def multiwoz_log(text, *acts):
    log = [{"text": text, "metadata": {}}, {"text": "ok", "metadata": {"hotel": {}}}]
    return {"log": [turn | {"dialog_act": act} for turn, act in zip(log, acts)] or log}


def test_multiwoz_21_matches_ids_to_its_lists_and_leaves_turns_without_acts_unlabelled(tmp_path):
    data = {
        "SNG1.json": multiwoz_log("a", {"Hotel-Inform": []}, {"Booking-Inform": []}),
        "SNG2.json": multiwoz_log("b", {}, {"general-reqmore": [], "Train-OfferBooked": []}),
        "SNG3.json": multiwoz_log("c", {}, {}),
    }
    members = {"m/data.json": data, "m/valListFile.txt": "SNG2\n", "m/testListFile": "sng3.json"}
    result = read(save(tmp_path / "m.zip", zipped(**members)))
    assert result.dialogs == [
        ["1: a [inform]", "0> ok [propose]"],
        ["1: b", "0> ok [reqalts notify_success]"],
        ["1: c", "0> ok"],
    ]
    assert result.splits == ["train", "valid", "test"]


def test_multiwoz_20_and_22_take_acts_from_the_file_beside_them(tmp_path):
    save(tmp_path / "20/data.json", {"A.json": multiwoz_log("a"), "B.json": multiwoz_log("b")})
    acts = {"A": {"1": {"Hotel-NoOffer": []}}, "B": {"1": "No Annotation"}}
    save(tmp_path / "20/dialogue_acts.json", acts)
    assert read(tmp_path / "20").dialogs == [["1: a", "0> ok [notify_failure]"], ["1: b", "0> ok"]]
    turns = [
        {"speaker": who, "utterance": "x", "turn_id": str(at), "frames": []}
        for at, who in enumerate(["USER", "SYSTEM"])
    ]
    save(tmp_path / "22/train/dialogues_001.json", [{"dialogue_id": "A.json", "turns": turns}])
    save(tmp_path / "22/dialog_acts.json", {"A.json": {"1": {"dialog_act": {"general-bye": []}}}})
    assert read(tmp_path / "22").dialogs == [["1: x", "0> x [bye]"]]


def test_convlab_takes_the_mapping_and_split_from_each_record(tmp_path):
    def record(dataset, split, intent):
        acts = {"binary": [{"intent": intent, "domain": "hotel"}], "categorical": []}
        speakers = ("user", "system", "user")
        turns = [{"speaker": s, "utterance": split, "dialogue_acts": acts} for s in speakers]
        return {"dataset": dataset, "data_split": split, "turns": turns}

    records = [record("multiwoz21", "train", "nobook"), record("dailydialog", "test", "question")]
    result = read(save(tmp_path / "a.json", records))
    assert [dialog[2] for dialog in result.dialogs] == [
        "1: train [notify_failure]",
        "0> test [request]",
    ]
    assert result.splits == ["train", "test"]


def test_dailydialog_reads_its_act_file_in_step(tmp_path):
    save(tmp_path / "dialogues_test.txt", "I ’ m in . __eou__ Why ? __eou__ Go ! __eou__\n")
    save(tmp_path / "dialogues_act_test.txt", "1 2 3 \n")
    result = read(tmp_path)
    assert result.dialogs == [["0: I ’ m in . [inform]", "1> Why ? [request]", "0> Go ! [direct]"]]
    assert result.splits == ["test"]
    save(tmp_path / "dialogues_act_test.txt", "1 2 \n")
    with pytest.raises(UserError, match="line 1: there are 3 turns, but 2 acts"):
        read(tmp_path)


def test_simjoint_has_no_system_keys_in_its_first_turn(tmp_path):
    first = {"user_utterance": {"text": "hi"}, "user_acts": [{"type": "GREETING"}]}
    second = {"user_utterance": {"text": "2"}, "system_utterance": {"text": "how many"}}
    file = save(
        tmp_path / "a.json", [{"turns": [first, second | {"system_acts": [{"type": "REQUEST"}]}]}]
    )
    assert read(file).dialogs == [["1: hi [hi]", "0> how many [request]", "1: 2"]]


def test_star_keeps_speech_events_of_disconnected_dialogs_too(tmp_path):
    events = [
        {"Agent": "UserGuide", "Action": "instruct", "Text": "Ask"},
        {"Agent": "User", "Action": "utter", "Text": "A room"},
        {"Agent": "Wizard", "Action": "request_suggestions", "Text": "name"},
        {
            "Agent": "Wizard",
            "Action": "pick_suggestion",
            "Text": "Name?",
            "ActionLabel": "ask_name",
        },
    ]
    record = {"CompletionLevel": "DisconnectDuringDialogue", "DialogueID": 1, "Events": events}
    with tarfile.open(tmp_path / "star.tar.gz", "w:gz") as tar:
        tar.add(save(tmp_path / "1.json", record), "dialogues/1.json")
    assert read(tmp_path / "star.tar.gz").dialogs == [["1: A room", "0> Name? [request]"]]


@pytest.mark.parametrize("case", [str.upper, str.lower])
def test_taskmaster_may_be_one_object_with_speakers_in_either_case(tmp_path, case):
    turns = [{"speaker": case(name), "text": name} for name in ("user", "assistant")]
    file = save(tmp_path / "sample.json", {"conversation_id": "1", "utterances": turns})
    assert read(file).dialogs == [["1: user", "0> assistant"]]


def test_topical_chat_on_one_line(tmp_path):
    turns = [{"agent": f"agent_{n}", "message": str(n)} for n in (1, 2, 1)]
    result = read(save(tmp_path / "valid_freq.json", json.dumps({"t_1": {"content": turns}})))
    assert (result.dialogs, result.splits) == ([["0: 1", "1> 2", "0> 1"]], ["valid"])


def test_kvret_with_an_empty_dialog_a_repeated_speaker_and_the_driver_last(tmp_path):
    speakers = ("driver", "assistant", "assistant", "driver")
    turns = [{"turn": who, "data": {"utterance": str(at)}} for at, who in enumerate(speakers)]
    records = [{"dialogue": []}, {"dialogue": turns, "scenario": {"kb": {"items": None}}}]
    result = read(save(tmp_path / "a.json", records))
    assert result.dialogs == [["1: 0", "0> 1 2", "1: 3"]]
    assert result.report["dropped"] == {"no_reply": 1}


def test_camrest_has_a_readme_that_is_not_json_and_no_split(tmp_path):
    def record(text, **acts):
        return {"dial": [{"usr": {"transcript": text, "slu": []}, "sys": {"sent": "no"} | acts}]}

    records = [record("thai"), record("greek", dialog_act={"nooffer": []})]
    members = {"CamRest676.json": records, "README.json": "####", "CamRestDB.json": [{"id": 1}]}
    result = read(save(tmp_path / "a.zip", zipped(**members)), valid_share=0.05)
    assert result.dialogs == [["1: thai", "0> no"], ["1: greek", "0> no [notify_failure]"]]
    assert sorted(result.splits) == ["train", "valid"]


def test_plato_leaves_out_personas(tmp_path):
    persona = "your persona: I ski. [SEP] "
    lines = f"src\ttgt\n{persona}a\tb\n{persona}a [SEP] b [SEP] c\td\n"
    assert read(save(tmp_path / "a.tsv", lines)).dialogs == [["1: a", "0> b", "1: c", "0> d"]]


def test_dialogpt_weights_and_leading_numbers(tmp_path):
    lines = "1.0 a EOS 0.0 b EOS 1.0 c\t1.0 d\nhow many ?\t2 cats\nhow many ?\t2 cats\n"
    result = read(save(tmp_path / "a.tsv", lines))
    assert result.dialogs == [["0: a", "1: b", "0> c", "1> d"], ["1: how many ?", "0> 2 cats"]]
    assert result.report["dropped"] == {"duplicate": 1}


@pytest.mark.parametrize(
    "text", ["speaker\ttext\nuser\thi there\n", "1 hi there\thello\n", "a\tb c\nb\tc d\na\td e\n"]
)
def test_other_two_column_files_are_not_taken_for_pairs(tmp_path, text):
    with pytest.raises(UserError, match="no known format"):
        read(save(tmp_path / "a.tsv", text))


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=2, max_size=7), min_size=1, max_size=5),
    st.data(),
)
def test_folding_unida_keeps_exactly_its_examples(tmp_path_factory, dialogs, data):
    names, lines = ["request", "select", "reqalts"], []
    for turns in dialogs:
        for at in sorted(data.draw(st.sets(st.integers(1, len(turns) - 1), min_size=1))):
            acts = sorted(data.draw(st.sets(st.integers(0, 2))))
            lines.append({"src": turns[:at], "tgt": turns[at], "act_list": acts})
    file = save(tmp_path_factory.mktemp("pairs") / "unida.jsonl", lines)
    folded = read(file, deduplicate=False).dialogs
    examples = [
        ([earlier[3] for earlier in turns[:at]], turn[3], turn[6:-1].split())
        for turns in folded
        for at, turn in enumerate(turns)
        if turn[1] == ">"
    ]
    assert examples == [(x["src"], x["tgt"], [names[a] for a in x["act_list"]]) for x in lines]
    assert len(folded) <= len(dialogs)


def test_undial_is_unlabelled_whatever_its_lines_say(tmp_path):
    line = json.dumps({"src": ["a"], "tgt": "b", "act_list": [0]})
    assert read(save(tmp_path / "undial.json", line)).dialogs == [["1: a", "0> b"]]
    assert read(save(tmp_path / "unida.json", line)).dialogs == [["1: a", "0> b [request]"]]


def test_a_reader_of_ones_own(tmp_path):
    @reader("faq", keys="question answer")
    def faq(record, origin):
        return Dialog([Message("user", record["question"]), Message("assistant", record["answer"])])

    try:
        file = save(tmp_path / "a.jsonl", [{"question": "Why?", "answer": "Because."}])
        assert read(file).dialogs == [["1: Why?", "0> Because."]]
    finally:
        del FORMATS["faq"]


def test_the_sample_has_every_act_and_unlabelled_dialogs_too():
    result = read(SAMPLE)
    counts = result.report["splits"]["train"]
    assert all(result.report["acts"].values())
    assert 0 < counts["labeled_replies"] < counts["replies"]
    assert counts["dialogs"] > 150
    assert not result.report["dropped"]
