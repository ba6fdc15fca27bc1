"""A task model goes through whole dialogs, many at a time."""

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch

from actwise.batches.layouts import Example
from actwise.batches.packing import bin_pack
from actwise.generation.settings import Decoding
from actwise.recipes.task.supervised import GoldInputs, Supervised
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.tasks.dialogs import Exchange, TaskDialog

_DIALOGS_AT_ONCE = 2048
_TOKENS_PER_EXCHANGE = 64
"""An estimate. Where it is too low, some turns are computed again."""


@torch.no_grad()
def rollout(
    model: Supervised,
    dialogs: Sequence[TaskDialog],
    decoding: Decoding,
    gold: Collection[str] = (),
    keys: Sequence[int] | None = None,
) -> list[list[Exchange]]:
    """The model's answer to each user's turn. It sees no label that `gold` does not name."""
    answers: list[list[Exchange]] = [[] for _ in dialogs]
    for numbers, exchanges, examples in _rounds(model, dialogs, keys):
        given = [
            GoldInputs(
                model.codec.write_state(true.state or {}) if "state" in gold else None,
                true.domains[-1] if "domain" in gold and true.domains else None,
                true.booking if "booking" in gold else "nores",
            )
            for true in exchanges
        ]
        written = model.respond(examples, decoding, given)
        for number, true, example, tokens in zip(numbers, exchanges, examples, written):
            answers[number].append(read_answer(model, true.user, tokens))
            if "history" in gold:
                shown = true if "booking" in gold else dataclasses.replace(true, booking="nores")
                tokens = as_tokens(model, example.turns[:-1], shown)
            _finish(example, tokens)
    return answers


@torch.no_grad()
def infer(
    model: Supervised, dialogs: Sequence[TaskDialog], with_acts: bool = True
) -> list[list[Exchange]]:
    """The states and acts behind the dialogs' own replies, which only an inference model reads."""
    answers: list[list[Exchange]] = [[] for _ in dialogs]
    codec = model.codec
    with_acts |= not model.is_markov  # Later turns see them there.
    for numbers, exchanges, examples in _rounds(model, dialogs, None):
        replies = [codec.encode(Exchange("", true.reply), "").reply for true in exchanges]
        for example, reply in zip(examples, replies):
            _finish(example, [codec.end_acts, *reply])
        latents = model.propose(examples, Decoding(), with_acts, grounds=True)
        for number, true, example, latent, reply in zip(
            numbers, exchanges, examples, latents, replies
        ):
            spans = codec.split(latent)
            answers[number].append(read_answer(model, true.user, codec.join(spans)))
            answers[number][-1].reply = true.reply
            _finish(example, codec.join(spans._replace(reply=reply)))
    return answers


def read_answer(model: Supervised, user: str, tokens: list[int]) -> Exchange:
    codec, spans = model.codec, model.codec.split(tokens)
    state = {name: dict(slots) for name, slots in codec.read_state(tuple(spans.state)).items()}
    return Exchange(user, codec.read_reply(spans.reply), state, codec.read_acts(spans.acts))


def as_tokens(model: Supervised, history: Sequence[Turn], exchange: Exchange) -> list[int]:
    return model.codec.join(
        model.codec.encode(exchange, model.active(history, exchange.state or {}))
    )


def _rounds(
    model: Supervised, dialogs: Sequence[TaskDialog], keys: Sequence[int] | None
) -> Iterator[tuple[list[int], list[Exchange], list[Example]]]:
    """The dialogs that have a first turn, a second, and so on. The caller finishes each."""
    if model.is_markov:
        everyone = range(len(dialogs))
        for first in everyone[::_DIALOGS_AT_ONCE]:
            yield from _rounds_of(everyone[first : first + _DIALOGS_AT_ONCE], model, dialogs, keys)
        return
    # Turns see all earlier ones, so dialogs go in groups whose keys and values stay at hand.
    with model.caching_prefixes() as cache:
        sizes = [_TOKENS_PER_EXCHANGE * len(dialog.exchanges) for dialog in dialogs]
        for group in bin_pack(range(len(dialogs)), sizes.__getitem__, cache.capacity):
            yield from _rounds_of(group, model, dialogs, keys)


def _rounds_of(
    group: Sequence[int],
    model: Supervised,
    dialogs: Sequence[TaskDialog],
    keys: Sequence[int] | None,
) -> Iterator[tuple[list[int], list[Exchange], list[Example]]]:
    histories: dict[int, list[Turn]] = {number: [] for number in group}
    for at in itertools.count():
        if not (numbers := [n for n in group if at < len(dialogs[n].exchanges)]):
            return
        exchanges = [dialogs[number].exchanges[at] for number in numbers]
        for number, exchange in zip(numbers, exchanges):
            user = Turn(np.array(model.codec.text(exchange.user), np.int64), USER)
            histories[number] += [user, Turn(user.tokens[:0], ASSISTANT, True)]
        examples = [
            Example(histories[n], [2 * at + 1], {}, keys[n] if keys else n) for n in numbers
        ]
        yield numbers, exchanges, examples


def _finish(example: Example, tokens: list[int]) -> None:
    assert isinstance(example.turns, list)
    example.turns[-1] = Turn(np.array(tokens, np.int64), ASSISTANT, True)
