"""`suggest`: which dialogs it chooses, and that they can be filled in and given back."""

import pytest

from tests.labeling.logs import chats, labelled, read, rows_of, suggested, write

NOVEL = {
    "price": ("how much is the {} chair", "it costs euros"),
    "stock": ("show me a {} one", "we have none"),
}


def test_whole_unlabelled_records_come_with_one_of_each_new_kind_first(bert, tmp_path):
    records = chats(60)
    for kind, (asked, answer) in NOVEL.items():
        for colour in ("red", "green", "blue"):
            said = {"user": asked.format(colour), "assistant": answer}
            messages = [{"role": role, "content": text} for role, text in said.items()]
            records.append({"id": f"{kind} {colour}", "messages": messages, "kind": kind})
    suggested(bert, write(tmp_path / "in.jsonl", records), tmp_path / "next.jsonl", count=5)
    found = read(tmp_path / "next.jsonl")
    assert len(found) == 5 and all(record in records[8:] for record in found)
    assert {record.get("kind") for record in found[:2]} == set(NOVEL)


@pytest.mark.parametrize("form", [".csv", ".xlsx"])
def test_a_log_without_labels_is_labelled_from_what_a_person_fills_in(bert, tmp_path, form):
    truth = rows_of(chats(40, labeled=40))
    bare = [{key: row[key] for key in row if key != "acts"} | {"memo": "=1+1"} for row in truth]
    logs = write(tmp_path / "logs.csv", bare)
    suggested(bert, logs, tmp_path / f"first{form}", count=6)
    rows = read(tmp_path / f"first{form}")
    assert {row["memo"] for row in rows} == {"\t=1+1" if form == ".csv" else "=1+1"}
    acts = {(row["dialog"], row["turn"]): row["acts"] for row in truth}
    assert not any(row["acts"] for row in rows)
    done = [row | {"acts": acts[row["dialog"], int(row["turn"])]} for row in rows]
    flags = {"learn_from": str(write(tmp_path / f"first{form}", done))}

    labelled(bert, logs, tmp_path / "labelled.csv", **flags)
    assert [row["acts"] for row in read(tmp_path / "labelled.csv")] == list(acts.values())
    suggested(bert, tmp_path / "labelled.csv", tmp_path / "second.csv", count=99, **flags)
    second = read(tmp_path / "second.csv")
    assert (
        len({row["dialog"] for row in second}) == len({row["dialog"] for row in second + rows}) - 6
    )
    assert list(second[0]) == [*bare[0], "acts"] and not any(row["acts"] for row in second)


def test_a_wrong_label_is_listed_with_its_place(bert, tmp_path):
    rows = rows_of(chats(40, labeled=25))
    wrong = next(at for at, row in enumerate(rows) if row["acts"] == "bye")
    rows[wrong]["acts"] = "request"
    result = suggested(bert, write(tmp_path / "in.csv", rows), tmp_path / "next.csv")
    (doubt,) = result["doubtful"]
    assert doubt["place"].endswith(f"in.csv, line {wrong + 2}")
    assert (doubt["acts"], doubt["suggested"]) == (["request"], ["bye"])
