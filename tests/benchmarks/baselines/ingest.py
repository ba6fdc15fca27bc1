"""Tokenises chat messages with Hugging Face `datasets`, without cleaning or de-duplication.

python tests/benchmarks/baselines/ingest.py DIALOGS.jsonl
"""

import json
import os
import sys
import tempfile
import time

import datasets
import numpy as np
import tokenizers


def tokenised(dialogs, tokenizer):
    sizes = [len(messages) for messages in dialogs]
    texts = [message["content"] for messages in dialogs for message in messages]
    tokens = [each.ids for each in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
    ends = np.cumsum(sizes).tolist()
    return {"tokens": [tokens[end - size : end] for end, size in zip(ends, sizes)], "size": sizes}


def main(path):
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # Each core has a process.
    datasets.disable_progress_bars()
    tokenizer = tokenizers.Tokenizer.from_pretrained("google-bert/bert-base-uncased")
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        read = datasets.Dataset.from_json(path, cache_dir=folder)
        written = read.map(
            lambda dialogs: tokenised(dialogs, tokenizer),
            input_columns="messages",
            remove_columns=read.column_names,
            batched=True,
            num_proc=len(os.sched_getaffinity(0)),
        )
        seconds = time.perf_counter() - began
        print(json.dumps({"utterances_per_second": sum(written["size"]) / seconds}))


if __name__ == "__main__":
    main(sys.argv[1])
