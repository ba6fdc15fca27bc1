"""Writes a large corpus of distinct utterances, for timing ingest.

    python -m tests.benchmarks.ingest_corpus TOPICAL_CHAT FOLDER --utterances 10000000

Each utterance joins the start of one Topical-Chat utterance to the end of another. One in four
also has an invented word from a Zipf distribution, so that the vocabulary grows as a real one does.
"""

import argparse
import gzip
import json
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

TURNS = 10
STEP = 250_000
FORMATS = {
    "messages": "jsonl",
    "messages-gzip": "jsonl.gz",
    "sharegpt": "jsonl",
    "dailydialog": "txt",
    "unida": "jsonl",
    "plato": "tsv",
    "dialogpt": "tsv",
    "csv": "csv",
    "tsv": "tsv",
    "parquet": "parquet",
    "tree": "csv",
}


def join(*columns):
    return pc.binary_join_element_wise(*columns, "")


def joined(columns, separator):
    return pc.binary_join_element_wise(*columns, separator)


def utterances(topical_chat, count):
    """Arrays of STEP utterances. No two have the same start and the same end."""
    heads, tails = set(), set()
    for file in sorted(topical_chat.glob("*.json.gz")):
        for dialog in json.loads(gzip.decompress(file.read_bytes())).values():
            for turn in dialog["content"]:
                words = re.sub(r'["\\\x00-\x1f]', " ", turn["message"]).split()
                if len(words) >= 9:
                    heads.add(" ".join(words[:8]))
                    tails.add(" ".join(words[-8:]))
    heads, tails = pa.array(sorted(heads)), pa.array(sorted(tails))
    syllables = pa.array([c + v for c in "bdfgklmnprstvz" for v in "aeiou"])
    random = np.random.default_rng(0)
    for start in range(0, count, STEP):
        pair = (
            np.arange(start, min(count, start + STEP)) * 2_654_435_761 % (len(heads) * len(tails))
        )
        rank = random.zipf(1.2, len(pair))
        invented = join(*(syllables.take(rank // 70**place % 70) for place in range(4)), " ")
        middle = pc.if_else(random.random(len(pair)) < 0.25, invented, "")
        yield (
            start,
            join(heads.take(pair % len(heads)), " ", middle, tails.take(pair // len(heads))),
        )


def lines(format, texts):
    turns = [texts.take(np.arange(at, len(texts), TURNS)) for at in range(TURNS)]
    if format == "dailydialog":
        return join(joined(turns, " __eou__ "), " __eou__\n")
    if format in ("unida", "plato", "dialogpt"):
        start, between, middle, end = {
            "unida": ('{"src": ["', '", "', '"], "tgt": "', '", "act_list": [5]}\n'),
            "plato": ("", " [SEP] ", "\t", "\n"),
            "dialogpt": ("", " EOS ", "\t", "\n"),
        }[format]
        replies = range(1, TURNS, 2)
        return join(
            *(join(start, joined(turns[:at], between), middle, turns[at], end) for at in replies)
        )
    key, who, what, roles = "messages", "role", "content", ("user", "assistant")
    if format == "sharegpt":
        key, who, what, roles = "conversations", "from", "value", ("human", "gpt")
    messages = [
        join(f'{{"{who}": "{roles[at % 2]}", "{what}": "', turn, '"}')
        for at, turn in enumerate(turns)
    ]
    return join(f'{{"{key}": [', joined(messages, ", "), "]}\n")


def table(format, start, texts):
    row = np.arange(start, start + len(texts))
    links = {"dialog_id": row // TURNS, "turn": row % TURNS}
    if format == "tree":
        links = {"id": row, "parent_id": pa.array(row - 1, mask=row % TURNS == 0)}
    speakers = pa.array(["user", "assistant"]).take(row % 2)
    return pa.table(links | {"speaker": speakers, "text": texts})


def write(topical_chat, folder, count, format="messages", many=False):
    """The path of one file, or of a folder with a file for every STEP utterances."""
    folder.mkdir(parents=True, exist_ok=True)
    writer = None
    for start, texts in utterances(topical_chat, count):
        if writer is None or many:
            path = folder / f"{format}-{start // STEP:03}.{FORMATS[format]}"
            writer = _writer(path, format, table(format, start, texts).schema)
        if format in ("csv", "tsv", "parquet", "tree"):
            writer.write_table(table(format, start, texts))
        else:
            writer.write("".join(lines(format, texts).to_pylist()).encode())
        if many or start + STEP >= count:
            writer.close()
    return folder if many else path


def _writer(path, format, schema):
    if format == "parquet":
        return pq.ParquetWriter(path, schema)
    if format in ("csv", "tsv", "tree"):
        options = pa.csv.WriteOptions(delimiter="\t" if format == "tsv" else ",")
        return pa.csv.CSVWriter(path, schema, write_options=options)
    return gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topical_chat", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--utterances", type=int, default=10_000_000)
    parser.add_argument("--format", choices=FORMATS, default="messages")
    parser.add_argument("--many", action="store_true", help="Write many files instead of one.")
    args = parser.parse_args()
    print(write(args.topical_chat, args.folder, args.utterances, args.format, args.many))
