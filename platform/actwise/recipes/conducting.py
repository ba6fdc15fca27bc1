"""A task model goes through whole dialogs, many at a time."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import torch

from actwise.batches.layouts import Excerpt
from actwise.model.decoding import Decoding
from actwise.recipes.latent import PseudoLabel
from actwise.recipes.supervised import Given, Supervised
from actwise.shards.turn import ASSISTANT, USER, Turn
from actwise.tasks.dialogs import Exchange, TaskDialog


@torch.no_grad()
def conduct(
    model: Supervised,
    dialogs: Sequence[TaskDialog],
    decoding: Decoding,
    gold: Collection[str] = (),
    keys: Sequence[int] | None = None,
) -> list[list[Exchange]]:
    """The model's answer to each user's turn. It sees no label that `gold` does not name."""
    answers: list[list[Exchange]] = [[] for _ in dialogs]
    for numbers, exchanges, excerpts in _rounds(model, dialogs, keys):
        given = [
            Given(
                model.codec.write_state(true.state or {}) if "state" in gold else None,
                true.domains[-1] if "domain" in gold and true.domains else None,
                true.booking if "booking" in gold else "nores",
            )
            for true in exchanges
        ]
        written = model.respond(excerpts, decoding, given)
        for number, true, excerpt, tokens in zip(numbers, exchanges, excerpts, written):
            answers[number].append(read_answer(model, true.user, tokens))
            if "history" in gold:
                shown = true if "booking" in gold else dataclasses.replace(true, booking="nores")
                tokens = as_tokens(model, excerpt.turns[:-1], shown)
            _finish(excerpt, tokens)
    return answers


@torch.no_grad()
def infer(model: Supervised, dialogs: Sequence[TaskDialog]) -> list[list[Exchange]]:
    """The states and acts behind the dialogs' own replies, which only an inference model reads."""
    answers: list[list[Exchange]] = [[] for _ in dialogs]
    codec = model.codec
    for numbers, exchanges, excerpts in _rounds(model, dialogs, None):
        replies = [codec.encode(Exchange("", true.reply), "").reply for true in exchanges]
        if isinstance(model, PseudoLabel):
            for excerpt, reply in zip(excerpts, replies):
                _finish(excerpt, [codec.end_acts, *reply])
            latents = model.propose(excerpts, Decoding())
        else:
            latents = model.respond(excerpts, model.decoding)
        for number, true, excerpt, latent, reply in zip(
            numbers, exchanges, excerpts, latents, replies
        ):
            tokens = codec.join(codec.split(latent)._replace(reply=reply))
            answers[number].append(read_answer(model, true.user, tokens))
            _finish(excerpt, tokens)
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
) -> Iterator[tuple[list[int], list[Exchange], list[Excerpt]]]:
    """The dialogs that have a first turn, a second, and so on. The caller finishes each."""
    histories: list[list[Turn]] = [[] for _ in dialogs]
    for at in itertools.count():
        if not (numbers := [n for n, dialog in enumerate(dialogs) if at < len(dialog.exchanges)]):
            return
        exchanges = [dialogs[number].exchanges[at] for number in numbers]
        for number, exchange in zip(numbers, exchanges):
            user = Turn(np.array(model.codec.text(exchange.user), np.int64), USER)
            histories[number] += [user, Turn(user.tokens[:0], ASSISTANT, True)]
        excerpts = [
            Excerpt(histories[n], [2 * at + 1], {}, keys[n] if keys else n) for n in numbers
        ]
        yield numbers, exchanges, excerpts


def _finish(excerpt: Excerpt, tokens: list[int]) -> None:
    assert isinstance(excerpt.turns, list)
    excerpt.turns[-1] = Turn(np.array(tokens, np.int64), ASSISTANT, True)
