import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwise.batches.layouts import Example
from actwise.recipes.task.augmentation import swap_values
from actwise.shards.tokenizer import load_tokenizer
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import Domain
from actwise.tasks.spans import Codec, markers

PLACES = ["ely", "cambridge", "cambridge museum", "kings lynn"]
POOLS = {"taxi": {"from": PLACES, "to": PLACES}}


@pytest.fixture(scope="module", params=["google-bert/bert-base-uncased", "distilbert/distilgpt2"])
def codec(request):
    domain, tokenizer = Domain("own", {"taxi": ["from", "to"]}), load_tokenizer(request.param)
    domain.markers = markers(domain, [])
    tokenizer.add_special_tokens(domain.markers)
    return Codec(domain, tokenizer)


def after_swapping(codec, exchanges, replies, seed, probability=1):
    turns = []
    for user, state in exchanges:
        system = codec.join(codec.encode(Exchange(user, "ok", {"taxi": state}), "taxi"))
        turns += [Turn(np.array(codec.text(user)), USER), Turn(np.array(system), ASSISTANT, True)]
    turns = swap_values(
        Example(turns, replies, {}), codec, POOLS, probability, random.Random(seed)
    ).turns
    states = (codec.split(turn.tokens.tolist()).state for turn in turns[1::2])
    return [
        (codec.tokenizer.decode(user.tokens.tolist()), codec.read_state(tuple(state))["taxi"])
        for user, state in zip(turns[::2], states)
    ]


def trip(start, end):
    return [(f"from {start}", {"from": start}), (f"to {end} please", {"from": start, "to": end})]


@given(st.sampled_from(PLACES), st.sampled_from(PLACES), st.integers(0, 99))
def test_the_words_and_the_states_change_alike(codec, start, end, seed):
    found = after_swapping(codec, trip(start, end), [1, 3], seed)
    assert found == trip(*found[-1][1].values())
    assert after_swapping(codec, trip(start, end), [1, 3], seed, probability=0) == trip(start, end)


def test_a_value_changes_only_if_the_model_can_read_it(codec):
    exchanges = [("from home", {"from": "ely"}), ("anywhere", {"from": "ely", "to": "dontcare"})]

    def last_states(replies):
        found = (after_swapping(codec, exchanges, replies, seed)[-1][1] for seed in range(30))
        return {tuple(state.values()) for state in found}

    assert last_states([1, 3]) == {("ely", "dontcare")}
    assert last_states([3]) == {(place, "dontcare") for place in PLACES}
