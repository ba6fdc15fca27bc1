"""Turns stay whole: the limits follow the data, and decoding follows the limits."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actwise
from actwise.batches.layouts import Example, Views
from actwise.batches.sampling import Split
from actwise.errors import UserError
from actwise.model.hardware.compute import Compute
from actwise.recipes.base import Recipe
from actwise.recipes.collator import Collator
from actwise.recipes.registry import RECIPES, recipe_class, settings_class
from actwise.shards.tokenizer import read_tokenizer
from actwise.shards.turn import Turn
from tests import jobs, toys

ITEMS = " ".join(jobs.THINGS + jobs.DAYS).split()
LONG_REPLY = " ".join(f"{item} {other}" for item in ITEMS[:6] for other in ITEMS[8:]) + " goodbye"


def write_logs(path, reply):
    pairs = [(f"i need a {thing} {day}", reply) for thing in jobs.THINGS for day in jobs.DAYS]
    records = (
        {
            "messages": [
                {"role": "user", "content": asked},
                {"role": "assistant", "content": answer, "state": {"colour": "red"}},
                {"role": "user", "content": answer},
                {"role": "assistant", "content": "goodbye"},
            ],
            "persona": ["i need a bus"],
            "knowledge": ["booked for friday"],
        }
        for asked, answer in pairs
    )
    path.write_text("\n".join(map(json.dumps, records)))
    return str(path)


def settings_of(recipe, data, bert):
    task = {"task": "own"} if settings_class(recipe).for_tasks else {}
    return {"recipe": recipe, "data": data, "backbone": bert, "batch": 4} | task


def test_a_model_learns_a_long_reply_and_writes_it_to_its_end(tmp_path, bert):
    data = write_logs(tmp_path / "logs.jsonl", LONG_REPLY)
    learning = {"steps": 150, "lr": 1e-2, "dropout": 0, "loss.selection": 0, "loss.kl": 0}
    learning |= {"precision": "fp32", "valid_every": 150}
    jobs.train_here(tmp_path / "run", settings_of("galaxy", data, bert), learning)
    assert len(LONG_REPLY.split()) > 70
    assert actwise.load(tmp_path / "run").reply("i need a taxi today")["content"] == LONG_REPLY


@pytest.mark.parametrize("words", [200, 700])
@pytest.mark.parametrize(
    "recipe",
    [name for name in RECIPES if not (settings_class(name).for_tasks and name != "supervised")],
)
def test_every_recipe_keeps_what_fits_its_backbone(tmp_path, bert, recipe, words):
    data = write_logs(tmp_path / "logs.jsonl", "taxi " * words)
    with jobs.prepared(tmp_path / "run", settings_of(recipe, data, bert)) as job:
        tokenizer = read_tokenizer(job.shards[0] / "tokenizer.json")
        model: Recipe = recipe_class(job.spec.recipe)(job.spec, None, tokenizer)
    assert (job.cuts["cut_replies"] > 0) == (words > 512)
    split = Split(jobs.shards_of(job), "train")
    examples = split.read(list(split.everything.by_dialog(0, 2)), draw=0)
    batches = Collator(model.eval(), Compute()).micro_batches(examples, training=False)
    labels = sum(len(batch.targets.labels) for batch in batches)
    assert labels > min(words, 250)
    assert all(model(batch)["generation"].isfinite() for batch in batches)


def test_given_limits_are_stored_counted_and_checked(tmp_path, bert):
    settings = settings_of("galaxy", write_logs(tmp_path / "logs.jsonl", "taxi " * 90), bert)
    limits = {"max_turn_tokens": 40, "max_context_tokens": 100, "steps": 1, "valid_share": 0.01}
    jobs.train_here(tmp_path / "run", settings, limits)
    stored = actwise.load(tmp_path / "run").recipe.spec.limits
    assert (stored.utterance, stored.window) == (40, 100)
    with jobs.prepared(tmp_path / "run", settings) as job:
        assert job.cuts["cut_turns"] == 2 * job.cuts["cut_replies"] == job.cuts["training_replies"]
    with pytest.raises(UserError, match="needs 602 positions, and the backbone has 512"):
        jobs.train_here(tmp_path / "other", settings, {"max_turn_tokens": 600})


def test_a_wrong_reply_is_as_whole_as_a_true_one(tmp_path):
    rng = np.random.default_rng(0)
    dialogs = [
        [Turn(toys.words(rng, 5), 1), Turn(rng.integers(3, 90, 120), 0, True)] for _ in range(9)
    ]
    split = Split(toys.shards(tmp_path, dialogs), "train")
    assert {len(e.negatives[1]) for e in split.read(split.held_out(9), draw=1)} == {120}


@pytest.fixture(scope="module")
def long_dialog(tmp_path_factory):
    turns = toys.dialog(np.random.default_rng(0), 900, longest=30)
    return turns, Split(toys.shards(tmp_path_factory.mktemp("long"), [turns]), "train")


@given(st.integers(0, 440), st.integers(1, 9), st.sampled_from(["turn", "dialog", "flat"]))
def test_a_long_dialog_is_read_in_chunks_that_give_the_same_rows(long_dialog, first, count, layout):
    turns, split = long_dialog
    (example,) = split.read(
        [split.everything.at(np.array([first]))[0]._replace(end=first + count)], None
    )
    assert len(example.turns) <= 3 * 128
    whole = Example(turns, [example.first_turn + at for at in example.replies], {})

    def rows(some):
        pieces = toys.model(layout).layout.pieces(some, Views())
        return [(s.tokens.tolist(), *s[1:]) for p in pieces for s in p.sequences[0]]

    assert rows(example) == rows(whole)
