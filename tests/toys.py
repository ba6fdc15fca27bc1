"""Tiny real models, dialogs and shards. Needs only torch and pyarrow."""

from collections import Counter

import numpy as np
import pyarrow as pa
import torch

from actwise.batches.layouts import Example
from actwise.evaluation.held_out import sum_dicts
from actwise.model.hardware.compute import Compute
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.recipes.collator import Collator
from actwise.recipes.galaxy.recipe import Galaxy
from actwise.recipes.step import Method
from actwise.shards import format as shard_format
from actwise.shards.reading import Shards
from actwise.shards.turn import Turn
from actwise.storage import Location

ACTS = [f"act{number}" for number in range(20)]
VOCABULARY = 96


def model(layout, weights=None, dropout=0.0, layers=2, family="bert", outputs=None, **choices):
    torch.manual_seed(0)
    shape = BackboneConfig(
        VOCABULARY,
        hidden_size=32,
        num_layers=layers,
        num_heads=2,
        intermediate_size=48,
        family=family,
    )
    built = Galaxy(
        ModelSpec("galaxy", layout, shape, ACTS, 1, 2, "toy", options=choices, outputs=outputs),
        Method(weights or {}, dropout),
    )
    with torch.no_grad():
        for weight in built.parameters():
            weight.add_(torch.randn_like(weight) * 0.1)
        built.stack.tokens.weight.mul_(2)
    return built


def words(rng, longest):
    return rng.integers(3, VOCABULARY, rng.integers(1, longest + 1))


def dialog(rng, turns, longest=12, labeled=0.6, peers=False):
    def turn(at):
        is_reply = at > 0 and (peers or at % 2 == 1)
        acts = rng.choice(len(ACTS), 2, replace=False).tolist() if rng.random() < labeled else []
        return Turn(words(rng, longest), (at + 1 - peers) % 2, is_reply, acts)

    return [turn(at) for at in range(turns)]


def example(rng, turns, skip=0):
    replies = [at for at, turn in enumerate(turns) if turn.is_reply][skip:]
    return Example(turns, replies, {at: words(rng, 60) for at in replies if rng.random() < 0.9})


def examples(seed=0):
    """Short and long dialogs, so that every limit on turns, tokens and windows is reached."""
    rng = np.random.default_rng(seed)
    return [
        example(rng, dialog(rng, 2)),
        example(rng, dialog(rng, 7, peers=True)),
        example(rng, dialog(rng, 40, longest=3), skip=14),
        example(rng, dialog(rng, 16, longest=70), skip=4),
    ]


def packed_losses(recipe, chosen, compute=None):
    """Each loss's mean through the packed step, which leaves its gradient on the weights."""
    compute = compute or Compute()
    batches = Collator(recipe, compute).micro_batches(chosen)
    counts = Counter()
    for batch in batches:
        counts.update(batch.counts)
    parts = [recipe(batch, compute.precision) for batch in batches]
    for sums in parts:
        recipe.objective(sums, counts).backward()
    return {name: total / counts[name] for name, total in sum_dicts(parts).items() if counts[name]}


def states(recipe, chosen):
    """The read rows' final states, from one micro-batch."""
    (batch,) = Collator(recipe, Compute(micro_tokens=10**6)).micro_batches(chosen)
    return recipe.stack(batch.pack)


def write_shards(folder, dialogs, splits=None):
    rows = [
        {
            "key": int(
                shard_format.checksum(b"|".join(t.tokens.tobytes() for t in turns))[:16], 16
            ),
            "split": splits[number] if splits else 0,
            "replies": sum(turn.is_reply for turn in turns),
            "labeled_replies": sum(turn.is_reply and bool(turn.acts) for turn in turns),
            "turns": [turn._replace(tokens=turn.tokens.tolist())._asdict() for turn in turns],
        }
        for number, turns in enumerate(dialogs)
    ]
    batch = pa.RecordBatch.from_pylist(rows, shard_format.schema(2**16))
    content, folder = shard_format.to_bytes(batch), Location.of(folder)
    (folder / "0.arrow").write(content)
    file = shard_format.ShardFile(
        "0.arrow", len(rows), len(content), shard_format.checksum(content)
    )
    shard_format.Manifest("toy", "toy", ACTS, [file]).write(folder)
    return folder


def shards(folder, dialogs, splits=None):
    return Shards([write_shards(folder, dialogs, splits)])
