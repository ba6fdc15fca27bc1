"""The batched, cached decoder against one that reads a whole sequence again for every token."""

import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from actwise.model.decoding import Decoding
from actwise.recipes.base import REPLIES, keys_of, one_by_one, with_reply
from tests import toys

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


def talker(layout, family="bert", outputs=None):
    model = toys.model(layout, family=family, outputs=outputs).eval()
    model.stack.tokens.weight.mul_(8)
    return model


def next_log_probs(model, excerpt, tokens):
    states = model.read(model.pieces_of([with_reply(excerpt, tokens)], REPLIES))["reply"]
    logits = states[-1] @ model.stack.tokens.weight.T
    allowed = torch.zeros(len(logits), dtype=torch.bool)
    allowed[model.spec.outputs[1:] if model.spec.outputs else slice(None)] = True
    allowed[[model.spec.bos, *[model.spec.eos] * (not tokens)]] = False
    return logits.masked_fill(~allowed, -torch.inf).log_softmax(-1)


def plain_greedy(model, excerpt, most):
    tokens = []
    while len(tokens) < most:
        if (token := int(next_log_probs(model, excerpt, tokens).argmax())) == model.spec.eos:
            break
        tokens.append(token)
    return tokens


@pytest.mark.parametrize(
    ("layout", "family"), [("turn", "bert"), ("dialog", "bert"), ("flat", "bert"), ("flat", "gpt2")]
)
def test_batched_cached_decoding_equals_plain_decoding(layout, family):
    model = toys.model(layout, {"kl": 0, "selection": 0}, family=family, outputs=[0, *range(2, 96)])
    adam = torch.optim.Adam(model.parameters(), 0.02)
    with torch.enable_grad():
        for _ in range(25):  # So that replies depend on their past, and end at different lengths.
            adam.zero_grad()
            toys.packed_losses(model, toys.excerpts()[:3])
            adam.step()
    model.eval()
    excerpts = one_by_one(toys.excerpts())
    found = model.respond(excerpts, Decoding(max_tokens=9))
    assert found == [plain_greedy(model, excerpt, 9) for excerpt in excerpts]
    assert len(set(map(len, found))) > 1


def test_a_wide_beam_finds_the_likeliest_reply():
    words = [40, 41, 42]
    model = talker("dialog", outputs=[0, 2, *words])
    model.stack.tokens.weight.mul_(0.3)
    excerpts = one_by_one(toys.excerpts())[:4]

    def score(excerpt, reply):
        whole = [*reply, model.spec.eos][:3]
        return sum(next_log_probs(model, excerpt, whole[:at])[t] for at, t in enumerate(whole))

    replies = [list(r) for size in (1, 2, 3) for r in itertools.product(words, repeat=size)]
    best = [max(replies, key=lambda reply: score(excerpt, reply)) for excerpt in excerpts]
    assert model.respond(excerpts, Decoding(beams=40, max_tokens=3)) == best


def test_samples_follow_the_model_and_not_the_batch():
    model, (excerpt, *_) = talker("dialog", outputs=[0, 2, 40, 41, 42, 43]), toys.excerpts()
    model.stack.tokens.weight.mul_(0.3)
    copies = [excerpt._replace(dialog=number) for number in range(3000)]
    sampled = Decoding(temperature=1, max_tokens=1)
    drawn = model.respond(copies, sampled)
    counts, chances = Counter(token for (token,) in drawn), next_log_probs(model, excerpt, []).exp()
    assert [counts[t] / 3000 for t in range(40, 44)] == pytest.approx(
        chances[40:44].tolist(), abs=0.03
    )
    assert model.respond(copies[7:10], sampled) == drawn[7:10]
    likeliest = chances.argsort(descending=True).tolist()
    for limit, size in (({"top_k": 2}, 2), ({"top_p": float(chances.max()) / 2}, 1)):
        limited = model.respond(copies[:300], dataclasses.replace(sampled, **limit))
        assert {token for (token,) in limited} == set(likeliest[:size])


@pytest.mark.parametrize("beams", [1, 3])
def test_repetition_and_length_are_controlled(beams):
    model, excerpts = talker("dialog"), one_by_one(toys.excerpts())[:6]
    long = Decoding(beams=beams, min_tokens=12, max_tokens=12)

    def repeats(decoding, size):
        replies = model.respond(excerpts, decoding)
        assert set(map(len, replies)) == {12}
        grams = [list(zip(*(reply[at:] for at in range(size)))) for reply in replies]
        return sum(len(some) - len(set(some)) for some in grams)

    assert repeats(long, 2) > 0 == repeats(dataclasses.replace(long, no_repeat_ngram=2), 2)
    assert repeats(dataclasses.replace(long, repetition_penalty=5), 1) < repeats(long, 1)


def test_a_reply_stops_at_the_last_position():
    model = talker("flat", "gpt2")
    (excerpt,) = one_by_one(toys.excerpts()[:1])
    (reply,) = model.respond([excerpt], Decoding(min_tokens=9999, max_tokens=9999))
    assert len(reply) + len(excerpt.turns[0].tokens) + 1 == model.spec.shape.positions
    assert keys_of([excerpt]) == [1] and np.all(np.array(reply) != model.spec.eos)


def test_a_way_of_decoding_that_is_asked_for_replaces_the_recipes():
    assert Decoding(beams=5).changed(top_p=0.9) == Decoding(temperature=1, top_p=0.9)
    assert Decoding(temperature=1).changed(beams=3) == Decoding(beams=3)
    assert Decoding(beams=5).changed(temperature=0, max_tokens=9) == Decoding(beams=5, max_tokens=9)
