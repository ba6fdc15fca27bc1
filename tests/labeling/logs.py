"""A model-written log in every form, with a few labels."""

import csv
import io
import json
import random

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from actwise.labeling.config import LabelConfig, SuggestConfig
from actwise.labeling.label import label
from actwise.labeling.suggest import suggest
from tests import jobs

ADDED = ("act_scores", "labels", "labelled_by")
TRUTH = {answer.split()[0]: act for _, answer, act in jobs.EXCHANGES}


def chats(count=30, labeled=8, seed=0):
    rng, records = random.Random(seed), []
    for number in range(count):
        messages = []
        for asked, answer, act in rng.sample(jobs.EXCHANGES, k=rng.randint(3, 4)):
            words = {"thing": rng.choice(jobs.THINGS), "day": rng.choice(jobs.DAYS)}
            said = [("user", asked, f"before_{act}"), ("assistant", answer, act)]
            messages += [
                {"role": role, "content": text.format(**words)}
                | ({"acts": [name]} if number < labeled else {})
                for role, text, name in said
            ]
        records.append({"id": f"d{number}", "messages": messages})
    return records


def rows_of(records):
    return [
        {"dialog": record["id"], "turn": at, "speaker": message["role"], "text": message["content"]}
        | {"acts": ", ".join(message.get("acts", ()))}
        for record in records
        for at, message in enumerate(record["messages"])
    ]


def write(path, items, **dialect):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(item) + "\n" for item in items))
    elif path.suffix == ".json":
        path.write_text(json.dumps(items, indent=1))
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(items), path, row_group_size=7)
    elif path.suffix == ".xlsx":
        book = openpyxl.Workbook()
        for row in [items[0].keys(), *(item.values() for item in items)]:
            book.active.append(list(row))
        for cell in (cell for row in book.active for cell in row if isinstance(cell.value, str)):
            cell.data_type = "s"
        book.save(path)
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(items[0]), **dialect)
            writer.writeheader()
            writer.writerows(items)
    return path


def read(path, **dialect):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".json":
        return json.loads(path.read_bytes())
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.suffix == ".xlsx":
        names, *rows = openpyxl.load_workbook(path).active.values
        return [dict(zip(names, row)) for row in rows]
    text = path.read_bytes().decode("utf-8-sig")
    return list(csv.DictReader(io.StringIO(text, newline=""), **dialect))


def labelled(bert, source, out, **flags):
    data = [str(path) for path in (source if isinstance(source, list) else [source])]
    return label(LabelConfig.parse({"data": data, "out": str(out), "tokenizer": bert}, flags))


def suggested(bert, source, out, **flags):
    given = {"data": str(source), "out": str(out), "tokenizer": bert}
    return suggest(SuggestConfig.parse(given, flags))
