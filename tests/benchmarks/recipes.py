"""An open-domain recipe's step against a plain one, on the same weights and examples.

python -m tests.benchmarks.recipes recipe=NAME data=SOURCE [pretrain's settings as name=value ...]

`dialogpt` is set against Transformers' Trainer with length grouping. The others are set against
themselves with each field padded to the batch's longest, and PyTorch's own dropout and loss.
"""

import contextlib
import itertools
import statistics
import sys
import tempfile
import time
from unittest import mock

import torch
import torch.nn.functional as F
import transformers
import yaml

from actwise.batches.sampling import Sampler
from actwise.inference.loading import read_tensors
from actwise.model.hardware.compute import Compute, choose_compute
from actwise.model.hardware.devices import best_device
from actwise.recipes.base import REPLIES, split_replies
from actwise.recipes.collator import Collator
from actwise.recipes.registry import recipe_class
from actwise.recipes.step import Method, Step
from actwise.shards.reading import Shards
from actwise.shards.tokenizer import read_tokenizer
from tests import jobs
from tests.benchmarks import gpt2


def steps_per_second(model, batches, compute):
    adam, seconds = torch.optim.AdamW(model.parameters(), 1e-5, fused=True), []
    for examples in batches:

        def step(examples=examples):
            if model.explores:
                examples, _ = model.explore(examples, Step(progress=0.0))
            for batch in Collator(model.train(), compute).micro_batches(examples, progress=1.0):
                model.objective(model(batch, compute.precision), batch.counts).backward()
            for weight in (weight for weight in model.parameters() if weight.grad is not None):
                weight.grad = weight.grad.to_dense()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            adam.step()
            adam.zero_grad()

        seconds.append(gpt2.timed(step)[1])
    return 1 / statistics.mean(seconds[1:])


def padded(examples):
    """Every example gets the batch's longest history, reply, persona, knowledge and negative."""
    single = split_replies(examples)

    def longest(fields):
        return max(fields, key=lambda field: sum(map(len, field)))

    history = max(
        (e.turns[: e.replies[0]] for e in single), key=lambda h: sum(len(t.tokens) for t in h)
    )
    replies = [e.turns[e.replies[0]] for e in single]
    fields = {
        name: longest([getattr(r, name) for r in replies]) for name in ("persona", "knowledge")
    }
    tokens, at = max((reply.tokens for reply in replies), key=len), len(history)
    return [
        e._replace(
            turns=[*history, reply._replace(tokens=tokens, **fields)],
            replies=[at],
            negatives={at: tokens},
        )
        for e, reply in zip(single, replies)
    ]


@contextlib.contextmanager
def plain_kernels():
    def nll(states, table, labels):
        return F.cross_entropy(states @ table.T, labels, reduction="sum")

    with (
        mock.patch("actwise.model.backbone.summed_nll", nll),
        mock.patch(
            "actwise.model.dropout._mask",
            lambda x, dropout_rate: F.dropout(torch.ones_like(x), dropout_rate),
        ),
    ):
        yield


def trainer_steps_per_second(model, batches, compute, folder):
    examples = []
    for piece in model.pieces_of([*itertools.chain(*batches)], REPLIES):
        ids, labels = [*gpt2.flat(piece.sequences[0]), model.spec.eos], [-100]
        for segment in piece.sequences[0]:
            following = ids[len(labels) : len(labels) + len(segment.tokens)]
            labels += following if segment.output else [-100] * len(following)
        examples.append({"input_ids": ids, "labels": labels})

    def collate(rows):
        inputs = gpt2.padded([row["input_ids"] for row in rows], "cpu")
        labels = gpt2.padded([row["labels"] for row in rows], "cpu")["input_ids"]
        return inputs | {"labels": labels.masked_fill(inputs["attention_mask"] == 0, -100)}

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            ends.append(time.perf_counter())

    size, ends = round(len(examples) / len(batches)), []
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=size,
        num_train_epochs=1,
        bf16=compute.precision == "bf16",
        use_cpu=compute.device.type == "cpu",
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    twin = gpt2.twin(model.spec, model.stack)
    transformers.Trainer(twin, arguments, collate, examples, callbacks=[Clock()]).train()
    # Its first step, a warm-up, has the longest sequences, so the rest are counted by tokens.
    lengths = sorted(len(example["input_ids"]) for example in examples)
    return len(batches) * sum(lengths[:-size]) / sum(lengths) / (ends[-1] - ends[0])


def main(*words):
    settings = {name: yaml.safe_load(value) for name, value in (w.split("=", 1) for w in words)}
    with (
        tempfile.TemporaryDirectory() as folder,
        jobs.prepared(folder, {"steps": 6}, settings) as job,
    ):
        config, tokenizer = job.config, read_tokenizer(job.shards[0] / "tokenizer.json")
        model = recipe_class(job.spec.recipe)(job.spec, Method(job.loss_weights, 0.1), tokenizer)
        model.start_from(read_tensors(job.backbone_folder.children()))
        sampler = Sampler(Shards(job.shards), job.mixture)
        batches = [
            sampler.split.read(sampler.picks(step), step) for step in range(1, job.steps + 1)
        ]
        compute = choose_compute(model.to(best_device()), model.device, config.precision)
        ours = steps_per_second(model, batches, compute)
        if config.recipe == "dialogpt":
            theirs = trainer_steps_per_second(model, batches, compute, folder)
        else:
            with plain_kernels():
                whole = Compute(compute.device, compute.precision, micro_tokens=10**9)
                theirs = steps_per_second(model, list(map(padded, batches)), whole)
    rates = f"{ours * config.batch:.1f} examples/s, against {theirs * config.batch:.1f}"
    print(f"{config.recipe} in {compute.precision}: {rates}: {ours / theirs:.2f}x")


if __name__ == "__main__":
    main(*sys.argv[1:])
