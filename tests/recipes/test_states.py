"""Pre-training on states, real and induced."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import actwise
from actwise.batches.sampling import Split
from actwise.recipes.base import REPLIES
from actwise.recipes.galaxy.slot_induction import NO_SLOT, SlotInduction
from actwise.recipes.registry import recipe_class
from actwise.recipes.task.markers import initialise_markers
from actwise.shards.tokenizer import load_tokenizer, parse_tokenizer
from actwise.shards.turn import ASSISTANT, USER, Turn
from tests import jobs


def built(job):
    return recipe_class(job.spec.recipe)(job.spec, None, parse_tokenizer(job.tokenizer))


def spelt(model, piece):
    def name(token):
        return model.tokenizer.id_to_token(max(token, 0))

    return [
        (list(map(name, s.tokens.tolist())), *s[1:-1], bool(s.output)) for s in piece.sequences[0]
    ]


@pytest.mark.parametrize("layout", ["dialog", "turn"])
def test_pretraining_sees_the_sequences_of_finetuning(tmp_path, bert, shop, layout, monkeypatch):
    monkeypatch.setattr("actwise.recipes.galaxy.states._SWAP_CHANCE", 0)
    common, found = {"data": shop["data"], "backbone": bert, "layout": layout}, []
    for name, task in (("pre", {}), ("task", {"task": "own"})):
        with jobs.prepared(tmp_path / name, common, task) as job:
            model, shards = built(job), jobs.shards_of(job)
        splits = [Split(shards, part) for part in ("train", "valid")]
        examples = [e for s in splits for e in s.read(s.held_out(10**6), None)]
        pieces = model.pieces_of(examples, REPLIES) if task else model.training_pieces(examples, 0)
        found.append({repr(spelt(model, piece)) for piece in pieces})
    assert len(found[0]) > 50 and found[0] == found[1]


def test_hidden_labels_hide_their_states(tmp_path, bert, shop):
    with jobs.prepared(tmp_path, {"data": shop["data"], "backbone": bert}) as job:
        shards = jobs.shards_of(job)
    split = Split(shards, "train", labeled_ratio=0.5)
    dialogs = list(split.dialogs(split.among, 10**6))
    has_acts = [any(turn.acts for turn in turns) for turns in dialogs]
    assert [any(turn.frame for turn in turns) for turns in dialogs] == has_acts
    assert 0 < sum(has_acts) < len(dialogs)


def test_a_run_learns_states_and_never_says_a_marker(tmp_path, bert, shop):
    settings = {"data": shop["data"], "backbone": bert, "steps": 40, "batch": 8, "lr": 8e-3}
    jobs.train_here(tmp_path, settings, {"precision": "fp32"})
    losses = [row["loss/state"] for row in jobs.rows(tmp_path) if row["loss/state"]]
    assert losses[-1] < losses[0] / 2
    model = actwise.load(tmp_path).recipe
    assert {*model._state_examples.codec.ids.values()} <= {*model.suppressed_tokens}


def test_values_are_the_words_that_assistants_repeat():
    rng, values = np.random.default_rng(0), range(50, 90)
    dialogs = []
    for _ in range(600):
        value, (asked, answered) = rng.choice(values), rng.integers(0, 40, (2, 4))
        user, reply = (np.append(words, value) for words in (asked, answered))
        dialogs.append([Turn(user, USER), Turn(reply, ASSISTANT, True)])
    induction = SlotInduction()
    assert induction.fit(dialogs, torch.randn(100, 8)).shape == (16, 8)
    assert np.flatnonzero(induction.tensors["slots"] != NO_SLOT).tolist() == list(values)
    runs = list(induction.runs(np.array([1, 2, 50, 51, 3])))
    assert [(slot != NO_SLOT, run) for slot, run in runs] == [
        (False, [1, 2]),
        (True, [50, 51]),
        (False, [3]),
    ]


def test_a_new_slot_starts_where_trained_slots_have_moved(bert):
    tokenizer = load_tokenizer(bert)
    tokenizer.add_special_tokens(["<slot:colour>", "<slot:size>"])
    trained, new, colour, size = map(
        tokenizer.token_to_id, ["<slot:colour>", "<slot:size>", "colour", "size"]
    )
    table = torch.randn(tokenizer.get_vocab_size(), 4)
    table[new] = 0
    initialise_markers(table, new, tokenizer)
    assert_close(table[new] - table[trained], (table[size] - table[colour]) / 2)
