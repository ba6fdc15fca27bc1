"""Exports that no reader knows by name: nested JSON, a file for each dialog, and filtered rows."""

import json
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwise.errors import UserError
from tests.corpus.helpers import chat, read, save, table

TWO = [["1: a b", "0> c"], ["1: d e", "0> f"]]
TEXTS = [("a b", "c"), ("d e", "f")]


def messages(texts, speaker="role", text="text"):
    return [{speaker: who, text: said} for who, said in zip(("customer", "agent"), texts)]


@pytest.mark.parametrize(
    "record",
    [
        lambda texts: {"id": 1, "Transcript": messages(texts, "ParticipantRole", "Content")},
        lambda texts: {"data": {"ticket": {"comments": messages(texts, "from", "body")}}},
        lambda texts: {"log": [[m["role"], m["text"]] for m in messages(texts)]},
        lambda texts: {"events": [{"event": "action"}, *messages(texts, "event")]},
        lambda texts: {"id": texts[1], "author": "x", "body": "y", "replies": messages(texts)},
        lambda texts: {
            "parts": [
                {"author": {"type": m["role"], "id": 1}, "body": m["text"]} for m in messages(texts)
            ]
        },
    ],
)
@pytest.mark.parametrize("name", ["a.json", "a.jsonl", "a.parquet"])
def test_a_list_of_messages_is_found_wherever_it_lies(tmp_path, record, name):
    records = list(map(record, TEXTS))
    if name.endswith("parquet"):
        pq.write_table(pa.Table.from_struct_array(pa.array(records)), tmp_path / name)
    else:
        save(tmp_path / name, records)
    assert read(tmp_path / name).dialogs == TWO


@given(st.lists(st.sampled_from(["object", "list"]), max_size=3), st.booleans())
def test_a_path_walks_the_lists_on_its_way(tmp_path_factory, levels, on_one_line):
    chats = [
        {"said": [{"by": {"x": m["role"]}, "t": m["text"]} for m in messages(t)]} for t in TEXTS
    ]
    document = {"chats": chats}
    for level in levels:
        document = {"in": [document] if level == "list" else document}
    file = tmp_path_factory.getbasetemp() / "nested.json"
    save(file, json.dumps(document, indent=None if on_one_line else 1))
    path = "in." * len(levels) + "chats.said"
    assert read(file, columns={"messages": path, "speaker": "by.x", "text": "t"}).dialogs == TWO


KEYS = "log role text id parent messages content prompt chosen dialog acts"
JSON = st.recursive(
    st.sampled_from([None, True, 1, "", "user", "a b"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4)
    ),
)


@settings(max_examples=80)
@given(JSON, JSON, st.sampled_from(["log", "messages", "conversations"]))
def test_any_json_is_read_or_refused_and_never_crashes(tmp_path_factory, message, record, key):
    first = {key: [*chat("a", "b")["messages"], message]}
    file = save(tmp_path_factory.getbasetemp() / "any.jsonl", [first, record])
    try:
        assert read(file, allow_errors=1).dialogs
    except UserError as error:
        assert "any.jsonl" in str(error) or "dropped" in str(error)


def test_a_refusal_names_the_lists_to_choose_from(tmp_path):
    file = save(tmp_path / "a.json", [{"raw": messages(t), "clean": messages("xy")} for t in TEXTS])
    with pytest.raises(UserError, match=r"'raw', 'clean'.*--columns.messages"):
        read(file)
    assert read(file, columns={"messages": "raw"}).dialogs == TWO
    file = save(tmp_path / "a.json", [{"log": messages(texts, "x", "y")} for texts in TEXTS])
    with pytest.raises(UserError, match=r"'log', give that as --columns.messages"):
        read(file)
    with pytest.raises(UserError, match="no list of messages at 'lag', only at 'log'"):
        read(file, columns={"messages": "lag"})
    with pytest.raises(UserError, match=r"lacks a speaker and a text column among 'x', 'y'"):
        read(file, columns={"messages": "log"})


def test_an_object_of_splits_keeps_them(tmp_path):
    document = {split: [{"log": messages(t)}] for split, t in zip(("train", "test"), TEXTS)}
    result = read(save(tmp_path / "a.json", document))
    assert (result.dialogs, result.splits) == (TWO, ["train", "test"])


def test_an_object_of_linked_messages_is_a_tree(tmp_path):
    def node(name, parent, role):
        message = {
            "author": {"role": role},
            "content": {"parts": [name, {"image": 1}, {"text": "hm", "thought": True}]},
        }
        return {"id": name, "parent": parent, "message": role and message}

    nodes = [node("0", None, None), node("a", "0", "user"), node("b", "a", "assistant")]
    nodes.append(node("c", "a", "assistant"))
    record = {"title": "x", "mapping": {found["id"]: found for found in nodes}}
    result = read(save(tmp_path / "a.json", [record, record]), deduplicate=False)
    assert result.dialogs == 2 * [["1: a", "0> b"], ["1: a", "0> c"]]


@pytest.mark.parametrize(
    "content",
    [
        lambda texts: "customer|{}\nagent|{}\n".format(*texts),
        lambda texts: "speaker,text\ncustomer,{}\nagent,{}\n".format(*texts),
        lambda texts: json.dumps(messages(texts, text="content")),
        lambda texts: json.dumps({"Transcript": messages(texts)}),
    ],
)
def test_a_file_for_each_dialog(tmp_path, content):
    for number, texts in enumerate(TEXTS):
        save(tmp_path / f"{number}.txt", content(texts))
    assert read(tmp_path).dialogs == TWO


def test_a_file_is_not_taken_for_one_dialog_while_a_column_may_hold_ids(tmp_path):
    file = table(tmp_path, "visit,role,text", "1,customer,a b", "1,agent,c")
    with pytest.raises(UserError, match=r"--columns.dialog ''"):
        read(tmp_path)
    assert read(file, columns={"dialog": ""}).dialogs == TWO[:1]


def test_columns_are_counted_where_there_is_no_header(tmp_path):
    file = table(tmp_path, "7^a b^customer", "7^c^agent")
    columns = {"dialog": "1", "text": "2", "speaker": "3"}
    assert read(file, columns=columns, delimiter="^").dialogs == TWO[:1]


def test_another_delimiter(tmp_path):
    file = table(tmp_path, "chat~role~text", "7~customer~a b", "7~agent~c")
    assert read(file, delimiter="~").dialogs == TWO[:1]


def test_where_keeps_rows(tmp_path):
    rows = [
        f"{n},{m['role']},{m['text']},{n}x"
        for n, t in enumerate([*TEXTS, "gh"])
        for m in messages(t)
    ]
    file = table(tmp_path, "chat,role,text,Team Name", *rows)
    for where in (["team_name=0X", "team_name=1x"], ["Team Name!=2x"]):
        result = read(file, where=where)
        assert (result.dialogs, result.report["messages"]["filtered"]) == (TWO, 2)
    with pytest.raises(UserError, match=r"no column 'group', only .*'Team Name'"):
        read(file, where=["group=1"])
    with pytest.raises(UserError, match="--where chat=9 has no effect"):
        read(file, where=["chat=9"])


@pytest.mark.parametrize("record", [lambda t: chat(*t), lambda t: {"log": messages(t)}])
def test_where_keeps_records(tmp_path, record):
    records = [record(t) | {"meta": {"ok": t != "gh"}} for t in [*TEXTS, "gh"]]
    assert read(save(tmp_path / "a.jsonl", records), where=["meta.ok=true"]).dialogs == TWO


def test_a_workbook_with_a_far_cell_is_refused_before_it_is_read(tmp_path):
    book = openpyxl.Workbook()
    for row in [["chat", "role", "text"], [1, "user", "a b"], [1, "bot", "c"]]:
        book.active.append(row)
    book.active["Z900000"].number_format = "0.0"
    book.save(tmp_path / "a.xlsx")
    assert b"Z900000" in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/worksheets/sheet1.xml")
    assert read(tmp_path / "a.xlsx").dialogs == TWO[:1]
    book.active["Z100000"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(UserError, match="10 filled cells but reaches as far as Z100000"):
        read(tmp_path / "a.xlsx")
