"""How well `label` tags turns from a few labelled dialogs, and what `suggest` saves.

    python -m tests.benchmarks.tagging accuracy TRAIN TEST [--baseline] [--setfit]
    python -m tests.benchmarks.tagging suggest TRAIN TEST

TRAIN and TEST are sources with acts on their turns. Each line of output is one seed's JSON.
"""

import argparse
import csv
import gzip
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from actwise.corpus.acts import Taxonomy
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import recognise
from actwise.corpus.records import Partition
from actwise.corpus.text.roles import Role, usual_role
from actwise.labeling.config import LabelConfig, SuggestConfig
from actwise.labeling.label import label
from actwise.labeling.suggest import suggest
from actwise.tasks import files
from tests.benchmarks import baselines

TRAINING_DIALOGS, SCORED_DIALOGS = 1250, 200


def read(source):
    """Chat messages with the corpus's acts under actwise's names."""
    if source.endswith(".tsv.gz"):
        return list(multidogo(source))
    taxonomy, options, dialogs = Taxonomy.load(), ReadOptions(), []
    with files.opened([source]) as found:
        for input in filter(None, (recognise(file, options) for file in found)):
            for dialog in Partition(input).dialogs(options, ReadLog()):
                mapping = dialog.mapping or input.format.mapping
                dialogs.append([message(said, taxonomy, mapping) for said in dialog.messages])
    return dialogs


def message(said, taxonomy, mapping):
    acts = {act for name in said.acts or () for act in taxonomy.indices(name, mapping)}
    roles = {Role.USUAL_USER: "user", Role.USUAL_ASSISTANT: "assistant"}
    role = roles.get(usual_role(said.speaker), said.speaker)
    return {"role": role, "content": said.text, "acts": [taxonomy.acts[a] for a in sorted(acts)]}


def multidogo(path):
    """It has the customers' turns alone."""
    with gzip.open(path, "rt") as file:
        rows = csv.DictReader(file, delimiter="\t")
        for _, turns in itertools.groupby(rows, lambda row: row["conversationId"]):
            yield [
                {"role": "user", "content": row["utterance"], "acts": row["intent"].split("<div>")}
                for row in turns
            ]


def write(path, dialogs, labeled=()):
    with path.open("w") as file:
        for number, dialog in enumerate(dialogs):
            keys = ("role", "content", "acts")[: 3 if number in labeled else 2]
            messages = [{key: said[key] for key in keys} for said in dialog]
            print(json.dumps({"id": number, "messages": messages}), file=file)
    return str(path)


def records(path):
    return list(map(json.loads, Path(path).read_text().splitlines()))


def side_of(said):
    return said["role"] if said["role"] in ("user", "assistant") else "peers"


def f1_by_role(found, test):
    tallies = {}
    for ours, true in zip(itertools.chain(*found), itertools.chain(*test)):
        if true["acts"]:
            tally = tallies.setdefault(side_of(true), [0, 0])
            tally[0] += 2 * len(set(ours.get("acts", ())) & set(true["acts"]))
            tally[1] += len(ours.get("acts", ())) + len(true["acts"])
    return {role: round(hits / claims, 4) for role, (hits, claims) in sorted(tallies.items())}


def scores(folder, train, labeled, test):
    known, unknown = write(folder / "train.jsonl", train, labeled), folder / "unknown.jsonl"
    out = folder / "out.jsonl"
    label(LabelConfig(data=write(unknown, test), learn_from=known, out=str(out)))
    return f1_by_role([record["messages"] for record in records(out)], test)


def setfit_scores(train, test):
    """One multi-label model for both speakers, at the defaults of SetFit's quick start."""
    import numpy as np
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    known = [said for dialog in train for said in dialog if said["acts"]]
    names = sorted({act for said in known for act in said["acts"]})
    texts = [
        [f"{s['role']}: {s['content']}" for s in some] for some in (known, itertools.chain(*test))
    ]
    labels = [[int(name in said["acts"]) for name in names] for said in known]
    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    model = SetFitModel.from_pretrained(encoder, multi_target_strategy="one-vs-rest")
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, num_iterations=5, save_strategy="no", report_to="none")
        Trainer(model, settings, Dataset.from_dict({"text": texts[0], "label": labels})).train()
    probabilities = np.asarray(model.predict_proba(texts[1]))
    tags = (probabilities > 0.5) | (probabilities == probabilities.max(1, keepdims=True))
    return f1_by_role([[{"acts": list(itertools.compress(names, row))} for row in tags]], test)


def accuracy(folder, train, test, flags):
    labeled, began = range(flags.labeled), time.perf_counter()
    found = {"actwise": scores(folder, train, labeled, test)}
    found["seconds"] = round(time.perf_counter() - began, 1)
    if flags.baseline:
        # It has a classifier for each role, so peers must share one.
        known, scored = ([[s | {"role": side_of(s)} for s in d] for d in x] for x in (train, test))
        words = [flags.baseline, write(folder / "known.jsonl", known, labeled)]
        words.append(write(folder / "test.jsonl", scored, range(len(test))))
        began = time.perf_counter()
        theirs = json.loads(subprocess.check_output([sys.executable, *words]))
        found["baseline"] = {role: round(each["best"], 4) for role, each in theirs.items()}
        found["baseline_seconds"] = round(time.perf_counter() - began, 1)
    if flags.setfit:
        began = time.perf_counter()
        found["setfit"] = setfit_scores(train[: flags.labeled], test)
        found["setfit_seconds"] = round(time.perf_counter() - began, 1)
    return found


def suggested(folder, train, test, flags):
    """Three rounds of 20 suggestions, from no label at all, against dialogs at random."""
    labeled, out = set(), folder / "next.jsonl"
    for _ in range(3):
        suggest(SuggestConfig(data=write(folder / "logs.jsonl", train, labeled), out=str(out)))
        labeled |= {record["id"] for record in records(out)}
    arms = {"suggested_60": labeled, "random_60": range(60), "random_100": range(100)}
    return {
        name: scores(folder, train, some, test) | {"turns": sum(len(train[at]) for at in some)}
        for name, some in arms.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", choices=["accuracy", "suggest"])
    parser.add_argument("train")
    parser.add_argument("test")
    parser.add_argument("--labeled", type=int, default=30)
    parser.add_argument("--seeds", type=int, default=3)
    baselines.add_flag(parser, "tagger")
    parser.add_argument("--setfit", action="store_true")
    flags = parser.parse_args()
    train, test = read(flags.train), read(flags.test)
    test = random.Random(0).sample(test, SCORED_DIALOGS)
    for seed in range(flags.seeds):
        some = random.Random(seed).sample(train, min(TRAINING_DIALOGS, len(train)))
        with tempfile.TemporaryDirectory() as folder:
            answer = accuracy if flags.question == "accuracy" else suggested
            print(json.dumps(answer(Path(folder), some, test, flags)), flush=True)


if __name__ == "__main__":
    main()
