"""The batched, cached decoder against one that reads a whole sequence again for every token."""

import dataclasses
import itertools
from collections import Counter

import numpy as np
import pytest
import torch

from actwise.generation.settings import Decoding
from actwise.recipes.base import REPLIES, random_keys, split_replies, with_reply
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


def next_log_probs(model, example, tokens):
    states = model.encode(model.pieces_of([with_reply(example, tokens)], REPLIES))["reply"]
    logits = states[-1] @ model.stack.tokens.weight.T
    allowed = torch.zeros(len(logits), dtype=torch.bool)
    allowed[model.spec.outputs[1:] if model.spec.outputs else slice(None)] = True
    allowed[[model.spec.bos, *[model.spec.eos] * (not tokens)]] = False
    return logits.masked_fill(~allowed, -torch.inf).log_softmax(-1)


def plain_greedy(model, example, most):
    tokens = []
    while len(tokens) < most:
        if (token := int(next_log_probs(model, example, tokens).argmax())) == model.spec.eos:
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
            toys.packed_losses(model, toys.examples()[:3])
            adam.step()
    model.eval()
    examples = split_replies(toys.examples())
    found = model.respond(examples, Decoding(max_tokens=9))
    assert found == [plain_greedy(model, example, 9) for example in examples]
    assert len(set(map(len, found))) > 1


def test_a_wide_beam_finds_the_likeliest_reply():
    words = [40, 41, 42]
    model = talker("dialog", outputs=[0, 2, *words])
    model.stack.tokens.weight.mul_(0.3)
    examples = split_replies(toys.examples())[:4]

    def score(example, reply):
        whole = [*reply, model.spec.eos][:3]
        return sum(next_log_probs(model, example, whole[:at])[t] for at, t in enumerate(whole))

    replies = [list(r) for size in (1, 2, 3) for r in itertools.product(words, repeat=size)]
    best = [max(replies, key=lambda reply: score(example, reply)) for example in examples]
    assert model.respond(examples, Decoding(beams=40, max_tokens=3)) == best


def test_samples_follow_the_model_and_not_the_batch():
    model, (example, *_) = talker("dialog", outputs=[0, 2, 40, 41, 42, 43]), toys.examples()
    model.stack.tokens.weight.mul_(0.3)
    copies = [example._replace(dialog=number) for number in range(3000)]
    sampled = Decoding(temperature=1, max_tokens=1)
    drawn = model.respond(copies, sampled)
    counts, probabilities = (
        Counter(token for (token,) in drawn),
        next_log_probs(model, example, []).exp(),
    )
    assert [counts[t] / 3000 for t in range(40, 44)] == pytest.approx(
        probabilities[40:44].tolist(), abs=0.03
    )
    assert model.respond(copies[7:10], sampled) == drawn[7:10]
    likeliest = probabilities.argsort(descending=True).tolist()
    for limit, size in (({"top_k": 2}, 2), ({"top_p": float(probabilities.max()) / 2}, 1)):
        limited = model.respond(copies[:300], dataclasses.replace(sampled, **limit))
        assert {token for (token,) in limited} == set(likeliest[:size])


@pytest.mark.parametrize("beams", [1, 3])
def test_repetition_and_length_are_controlled(beams):
    model, examples = talker("dialog"), split_replies(toys.examples())[:6]
    long = Decoding(beams=beams, min_tokens=12, max_tokens=12)

    def repeats(decoding, size):
        replies = model.respond(examples, decoding)
        assert set(map(len, replies)) == {12}
        grams = [list(zip(*(reply[at:] for at in range(size)))) for reply in replies]
        return sum(len(some) - len(set(some)) for some in grams)

    assert repeats(long, 2) > 0 == repeats(dataclasses.replace(long, no_repeat_ngram=2), 2)
    assert repeats(dataclasses.replace(long, repetition_penalty=5), 1) < repeats(long, 1)


@pytest.mark.parametrize("beams", [1, 3])
def test_a_reply_can_avoid_its_speakers_earlier_turns(beams):
    model, example = talker("dialog"), split_replies(toys.examples())[3]
    usual = Decoding(beams=beams, min_tokens=8, max_tokens=8)
    (at,), turns = example.replies, example.turns
    own = [turn.tokens.tolist() for turn in turns[:at] if turn.speaker == turns[at].speaker]
    (echo,) = model.respond([example], usual)

    def reply(size, earlier):
        search = model.search(usual.changed(no_repeat_earlier=size), earlier_turns=[earlier])
        return model.generate(model.prompts([example]), search, [0])[0][0]

    assert reply(0, [np.array(echo)]) == echo
    assert not {*itertools.pairwise(reply(2, [np.array(echo)]))} & {*itertools.pairwise(echo)}
    (found,) = model.reply_search(usual, [example]).earlier_turns
    assert [tokens.tolist() for tokens in found] == own != []


def test_a_reply_stops_at_the_last_position():
    model = talker("flat", "gpt2")
    (example,) = split_replies(toys.examples()[:1])
    (reply,) = model.respond([example], Decoding(min_tokens=9999, max_tokens=9999))
    assert len(reply) + len(example.turns[0].tokens) + 1 == model.spec.config.max_positions
    assert random_keys([example]) == [1] and np.all(np.array(reply) != model.spec.eos)


def test_a_way_of_decoding_that_is_asked_for_replaces_the_recipes():
    assert Decoding(beams=5).changed(top_p=0.9) == Decoding(temperature=1, top_p=0.9)
    assert Decoding(temperature=1).changed(beams=3) == Decoding(beams=3)
    assert Decoding(beams=5).changed(temperature=0, max_tokens=9) == Decoding(beams=5, max_tokens=9)
