"""The time and memory of `actwise label`, beside a Transformers classifier.

    python -m tests.benchmarks.labeling tags SOURCE --model RUN [--backbone NAME]
    python -m tests.benchmarks.labeling states SOURCE --model TASK_RUN

The source's dialogs are repeated, each with its number in its first turn, to reach each size.
"""

import argparse
import csv
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.benchmarks.tagging import read, write


def repeated(dialogs):
    for number, (first, *rest) in enumerate(itertools.cycle(dialogs)):
        yield [first | {"content": f"{first['content']} {number}"}, *rest]


def of_size(dialogs, turns):
    for dialog in repeated(dialogs):
        if (turns := turns - len(dialog)) < 0:
            return
        yield dialog


def write_table(path, dialogs):
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["dialog", "speaker", "text"])
        for number, dialog in enumerate(dialogs):
            writer.writerows([number, said["role"], said["content"]] for said in dialog)
    return str(path)


def timed(model, source):
    """The whole command, start-up included."""
    out = Path(source).with_stem("labelled")
    words = ["-m", "actwise", "label", "--model", model, "--data", source, "--out", out]
    began = time.perf_counter()
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"seconds": round(time.perf_counter() - began, 1), "peak_mb": usage.ru_maxrss >> 10}


def classifier_seconds(backbone, dialogs):
    """Batched by length, in bf16 if that is faster. Loading and writing are not counted."""
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained("google-bert/bert-base-uncased")
    kind = transformers.BertForSequenceClassification
    model, seconds = kind.from_pretrained(backbone, num_labels=20).eval(), []
    texts = [[said["content"] for said in dialog] for dialog in dialogs]
    pairs = [pair for some in texts for pair in zip(["", *some], some)]
    for dtype in (torch.float32, torch.bfloat16):
        began, model = time.perf_counter(), model.to(dtype)
        pairs.sort(key=lambda pair: len(pair[0]) + len(pair[1]))
        with torch.inference_mode():
            for first in range(0, len(pairs), 128):
                batch = tokenizer(pairs[first : first + 128], padding=True, return_tensors="pt")
                model(**batch).logits.sigmoid()
        seconds.append(time.perf_counter() - began)
    return round(min(seconds), 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["tags", "states"])
    parser.add_argument("source")
    parser.add_argument("--model", required=True)
    parser.add_argument("--backbone", default="google/bert_uncased_L-2_H-128_A-2")
    flags = parser.parse_args()
    dialogs, found = read(flags.source), {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if flags.what == "states":
            source = write(folder / "logs.jsonl", itertools.islice(repeated(dialogs), 20_000))
            found["20,000 dialogs"] = timed(flags.model, source)
        else:
            for turns in (1000, 100_000, 1_000_000):
                for writer, form in ((write, "jsonl"), (write_table, "csv")):
                    source = writer(folder / f"logs.{form}", of_size(dialogs, turns))
                    found[f"{turns:,} turns, {form}"] = timed(flags.model, source)
            seconds = classifier_seconds(flags.backbone, of_size(dialogs, 100_000))
            found["100,000 turns, classifier"] = {"seconds": seconds}
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
