"""`label`: the input comes back whole, with labels that are known as the model's."""

import gzip
import json
import random
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actwise.batches.sampling import Split
from actwise.errors import UserError
from actwise.labeling import predicting, reading
from actwise.shards.ingest import ingest
from actwise.shards.options import IngestOptions
from actwise.shards.reading import Shards
from actwise.storage import Location
from tests.labeling.logs import ADDED, TRUTH, chats, labelled, read, rows_of, write

TEXT = st.text("ab ,;\"=\n\t'é", max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | TEXT,
    lambda values: st.lists(values, max_size=2) | st.dictionaries(TEXT, values, max_size=2),
    max_leaves=4,
)


def without_additions(value):
    if isinstance(value, list):
        return list(map(without_additions, value))
    if not isinstance(value, dict):
        return value
    mark = next((key for key in ADDED[1:] if value.get(key) == "model-labelled"), None)
    added = {mark, "acts", "act_scores"} if mark else set()
    return {key: without_additions(inner) for key, inner in value.items() if key not in added}


def filled(value):
    """A table's or a struct's empty cell is the same as none."""
    if isinstance(value, list):
        return list(map(filled, value))
    if isinstance(value, dict):
        return {key: filled(inner) for key, inner in value.items() if inner not in (None, "")}
    return value


@settings(max_examples=12)
@given(st.sampled_from([".jsonl", ".json"]), st.lists(VALUES, min_size=3), st.randoms())
def test_records_without_the_added_keys_are_the_input(bert, tmp_path_factory, form, values, rng):
    folder, records = tmp_path_factory.mktemp("records"), chats(12, labeled=3)
    for value in values:
        record = rng.choice(records)
        record["extra"] = value
        rng.choice(record["messages"])[rng.choice(["meta", "labels"])] = value and [1]
        record["messages"].insert(rng.randrange(3), {"role": "system", "content": "be kind"})
    labelled(bert, write(folder / f"in{form}", records), folder / f"out{form}")
    found = read(folder / f"out{form}")
    assert without_additions(found) == records
    for message in (message for record in found for message in record["messages"]):
        assert ("acts" in message) == (message["role"] != "system")


@settings(max_examples=20)
@given(
    st.sampled_from([".csv", ".xlsx", ".parquet", ".jsonl"]),
    st.sampled_from(",;\t"),
    st.lists(TEXT, min_size=1),
    st.integers(0, 9),
)
def test_a_table_without_the_added_cells_is_the_input(
    bert, tmp_path_factory, form, delimiter, notes, seed
):
    folder, rng = tmp_path_factory.mktemp("table"), random.Random(seed)
    rows = [row | {"remark": rng.choice(notes)} for row in rows_of(chats(12, labeled=3))]
    rng.shuffle(rows)
    source = write(folder / f"in{form}", rows, delimiter=delimiter)
    labelled(bert, source, folder / f"out{form}")
    found = read(folder / f"out{form}", delimiter=delimiter)
    assert filled(without_additions(found)) == filled(read(source, delimiter=delimiter))
    assert all(row["acts"] for row in found)


@pytest.mark.parametrize("form", [".jsonl", ".parquet"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_both_speakers_get_the_right_acts(bert, tmp_path, form, is_nested):
    records, truth = chats(), chats(labeled=30)
    if is_nested:
        records = [{"ticket": {"id": r["id"], "comments": r["messages"]}} for r in records]
    result = labelled(bert, write(tmp_path / f"in{form}", records), tmp_path / f"out{form}")
    found = read(tmp_path / f"out{form}")
    assert filled(without_additions(found)) == records
    for record, true in zip(found, truth):
        messages = record["ticket"]["comments"] if is_nested else record["messages"]
        assert [m["acts"] for m in messages] == [m["acts"] for m in true["messages"]]
    assert (result["dialogs"], result["model_labelled"]) == (30, 22)
    assert result["tagger"]["user"]["f1"] == result["tagger"]["assistant"]["f1"] == 1


def test_a_csv_keeps_every_character(bert, tmp_path):
    rows = rows_of(chats())
    lines = [f'{r["dialog"]}; {r["speaker"]};"{r["text"]}";{r["acts"]};urgent' for r in rows]
    header = "Dialog;Speaker;Text;Act;labels"
    lines = ["Export of Monday", "", header, *lines[:70], "", header, *lines[70:]]
    (tmp_path / "in.csv.gz").write_bytes(gzip.compress("\r\n".join(lines).encode("utf-16")))
    for source, out in (("in.csv.gz", "out.csv"), ("out.csv", "again.csv")):
        labelled(bert, tmp_path / source, tmp_path / out, encoding="utf-16")
    found = (tmp_path / "out.csv").read_bytes().decode("utf-16").split("\r\n")
    assert found[2] == found[74] == f"{header};act_scores;labelled_by"
    assert [line.split(";")[:3] for line in found] == [line.split(";")[:3] for line in lines]
    assert found[-1].split(";")[4::2] == ["urgent", "model-labelled"]
    assert (tmp_path / "again.csv").read_bytes() == (tmp_path / "out.csv").read_bytes()


def test_a_workbook_keeps_its_other_parts_and_text_stays_text(bert, tmp_path):
    rows = [row | {"acts": row["acts"].replace("bye", "=bye")} for row in rows_of(chats())]
    book = openpyxl.load_workbook(write(tmp_path / "in.xlsx", rows))
    book.create_sheet("totals", 0)["A1"] = "=1+1"
    book.save(tmp_path / "in.xlsx")
    labelled(bert, tmp_path / "in.xlsx", tmp_path / "out.xlsx")
    before, after = (zipfile.ZipFile(tmp_path / name) for name in ("in.xlsx", "out.xlsx"))
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert changed == ["xl/worksheets/sheet2.xml"]
    cells = openpyxl.load_workbook(tmp_path / "out.xlsx")["Sheet"]["E"]
    assert {cell.data_type for cell in cells} == {"s"} and "[=bye]" in {c.value for c in cells}


def test_other_layouts_gain_chat_messages_and_several_files_go_to_a_folder(bert, tmp_path):
    pairs = [{"prompt": "thanks for the bus", "completion": "goodbye", "n": 1}, {"prompt": 1}]
    sources = [write(tmp_path / "a.csv", rows_of(chats())), write(tmp_path / "b.jsonl", pairs)]
    with pytest.raises(UserError, match="must name a folder"):
        labelled(bert, sources, tmp_path / "out.jsonl")
    result = labelled(bert, sources, tmp_path / "out", allow_errors=1)
    first, malformed = read(tmp_path / "out/b.jsonl")
    assert first.items() > pairs[0].items() and first["messages"][1]["acts"] == ["bye"]
    assert malformed == pairs[1] and len(result["malformed"]) == 1
    assert all(row["acts"] for row in read(tmp_path / "out/a.csv"))


def test_messages_that_where_leaves_out_stay_as_they_are(bert, tmp_path):
    records = chats()
    for record in records:
        record["messages"].insert(1, {"role": "user", "content": "goodbye", "channel": "fax"})
    labelled(
        bert, write(tmp_path / "in.jsonl", records), tmp_path / "o.jsonl", where=["channel!=fax"]
    )
    for record in read(tmp_path / "o.jsonl"):
        assert "acts" not in record["messages"][1]
        assert record["messages"][2]["acts"] == [TRUTH[record["messages"][2]["content"].split()[0]]]


@pytest.mark.parametrize("form", [".jsonl", ".csv"])
def test_a_models_labels_are_never_the_truth_but_a_correction_is(bert, tmp_path, form):
    records = chats(80, labeled=6)
    source = write(tmp_path / f"in{form}", records if form == ".jsonl" else rows_of(records))
    kept = labelled(bert, source, out := tmp_path / f"out{form}")["kept_labels"]
    found = read(out)
    last = found[-1]["messages"][-1] if form == ".jsonl" else found[-1]
    last["acts"] = "handover"
    write(corrected := tmp_path / f"corrected{form}", found)
    assert labelled(bert, corrected, out)["kept_labels"] == kept + 1
    assert read(out)[-1] == read(corrected)[-1] or read(out)[-1]["messages"][-1] == last

    options = IngestOptions(tokenizer=bert, valid_share=0.5)
    ingest([str(corrected)], str(tmp_path / "shards"), options)
    shards = Shards([Location.of(tmp_path / "shards")])
    train, valid = (
        [turn for turns in Split(shards, name).dialogs(True, 80) for turn in turns if turn.acts]
        for name in ("train", "valid")
    )
    assert valid and len(train) > 200 and not any(turn.is_model_labeled for turn in valid)
    assert sum(not turn.is_model_labeled for turn in train + valid) == kept + 1
    assert shards.has_true_labels.sum() == 7


@pytest.mark.parametrize("form", [".jsonl", ".csv"])
def test_many_jobs_on_ray_and_a_resumed_command_write_the_same(
    cluster, bert, tmp_path, monkeypatch, form
):
    records = chats(120)
    source = write(tmp_path / f"in{form}", records if form == ".jsonl" else rows_of(records))
    monkeypatch.setattr(reading, "JOB_BYTES", source.stat().st_size // 3)
    labelled(bert, source, tmp_path / f"ray{form}", workers=2)

    monkeypatch.setattr("actwise.cluster.is_joined", lambda: False)
    predict, calls = predicting.Predict.__call__, []

    def stopping_once(job, target):
        calls.append(target.name)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return predict(job, target)

    monkeypatch.setattr(predicting.Predict, "__call__", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        labelled(bert, source, tmp_path / f"resumed{form}")
    labelled(bert, source, tmp_path / f"resumed{form}")
    assert calls[:4] == ["0", "1", "1", "2"] and not list(tmp_path.glob(".*.work"))
    assert (tmp_path / f"resumed{form}").read_bytes() == (tmp_path / f"ray{form}").read_bytes()
    assert filled(without_additions(read(tmp_path / f"ray{form}"))) == filled(read(source))


@pytest.mark.parametrize(
    ("out", "labels", "flags", "message"),
    [
        ("in.csv", 8, {}, "one of this command's inputs"),
        ("mine.csv", 8, {}, "actwise did not write it"),
        ("out.xlsx", 8, {}, "can be written as .csv or .jsonl"),
        ("out.csv", 0, {}, "no labels to learn from"),
        ("out.csv", 8, {"user": ["ann"]}, "--user ann has no effect"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(bert, tmp_path, out, labels, flags, message):
    source = write(tmp_path / "in.csv", rows_of(chats(labeled=labels)))
    (tmp_path / "mine.csv").write_text(json.dumps("mine"))
    with pytest.raises(UserError, match=message):
        labelled(bert, source, tmp_path / out, **flags)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "mine.csv"]


def test_a_speaker_without_labels_gets_unsure_guesses_and_is_named(bert, tmp_path):
    records = chats()
    source, out = write(tmp_path / "both.jsonl", records), tmp_path / "out.jsonl"
    assert labelled(bert, source, out)["guessed_side"] is None
    for message in (message for record in records for message in record["messages"][::2]):
        message.pop("acts", None)
    assert labelled(bert, write(tmp_path / "one.jsonl", records), out)["guessed_side"] == "user"
    messages = read(out)[-1]["messages"]
    users, replies = ([max(m["act_scores"].values()) for m in messages[at::2]] for at in (0, 1))
    assert max(users) < 0.6 < min(replies)
