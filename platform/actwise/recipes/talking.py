"""A trained model in use: chat messages in; replies, acts and rankings out."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actwise.batches.layouts import Excerpt, Views
from actwise.corpus.provenance import add_acts, likely_acts
from actwise.errors import UserError
from actwise.recipes.base import REPLIES, Recipe, in_runs, unwritten, with_reply
from actwise.recipes.step import Compute
from actwise.shards.turn import ASSISTANT, USER, Ints, Turn
from actwise.tagging.scores import act_scores
from actwise.tagging.utterances import Utterances

Message = dict[str, Any]
Messages = Sequence[Mapping[str, Any]]
Dialog = str | Sequence[str] | Messages | Mapping[str, Any]
"""Chat messages; texts that take turns and end with the user's; or a record with `messages`, and
perhaps `persona` and `knowledge`."""

_SPEAKERS = {"assistant": ASSISTANT, "user": USER}


class DialogModel:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe.eval()

    def reply(self, dialog: Dialog, **decoding: Any) -> Message:
        """The assistant's next message, ready to be appended. See `Decoding` for the keywords."""
        return self.replies([dialog], **decoding)[0]

    @torch.no_grad()
    def replies(self, dialogs: Sequence[Dialog], **decoding: Any) -> list[Message]:
        """Much faster than one at a time."""
        return self.answers(self._excerpts(dialogs), **decoding)

    @torch.no_grad()
    def acts(self, dialog: Dialog) -> dict[str, float]:
        """The probability of each act in the next reply, likeliest first."""
        (chances,) = self._acts(self._excerpts([dialog]))
        return chances

    @torch.no_grad()
    def rank(self, dialog: Dialog, candidates: Sequence[str]) -> list[tuple[str, float]]:
        """The candidates for the next reply with their scores, best first."""
        scores = in_runs(self.recipe.fit, self._with_replies(dialog, candidates))
        return sorted(zip(candidates, scores), key=lambda pair: -pair[1])

    @torch.no_grad()
    def logits(self, dialog: Dialog, reply: str) -> Tensor:
        """[tokens, vocabulary]: the predictions for each token of a reply, and for its end."""
        recipe = self.recipe
        pieces = recipe.pieces_of(self._with_replies(dialog, [reply]), REPLIES)
        return recipe.logits(recipe.collate(pieces, REPLIES, Compute(recipe.device), 0.0))

    def tag(self, dialogs: Sequence[Dialog]) -> list[Any]:
        """Copies of the dialogs, in which each message without acts has the tagger's.

        A record stays a record, and any other dialog becomes a list of messages.
        """
        copies = [[dict(message) for message in as_messages(dialog)] for dialog in dialogs]
        if copies:
            self._add_labels(copies)
        return [
            {**dialog, "messages": copy} if isinstance(dialog, Mapping) else copy
            for dialog, copy in zip(dialogs, copies)
        ]

    def _add_labels(self, dialogs: list[list[Message]]) -> None:
        stored = getattr(self.recipe, "tagger", None)
        if not (stored and stored.is_fitted):
            raise UserError("This model has no tagger. `actwise pretrain` fits one to any labels.")
        speech = list(map(speech_of, dialogs))
        turns = [
            [Turn(self._encode(said["content"]), _SPEAKERS[said["role"]]) for said in some.values()]
            for some in speech
        ]
        probabilities = stored.tagger.probabilities(Utterances.of_turns(turns))
        messages = (dialog[at] for dialog, some in zip(dialogs, speech) for at in some)
        for message, scores in zip(messages, act_scores(probabilities, self.recipe.spec.acts)):
            add_acts(message, likely_acts(scores), scores)

    def answers(self, excerpts: Sequence[Excerpt], **decoding: Any) -> list[Message]:
        recipe = self.recipe
        written = recipe.respond(excerpts, recipe.decoding.changed(**decoding))
        return [
            {
                "role": "assistant",
                "content": recipe.text(tokens),
                "acts": [act for act, chance in chances.items() if chance > 0.5],
            }
            for tokens, chances in zip(written, self._acts(excerpts))
        ]

    def _acts(self, excerpts: Sequence[Excerpt]) -> list[dict[str, float]]:
        recipe, views = self.recipe, Views(reply=False)
        if not recipe.views(training=False).act:
            return [{} for _ in excerpts]

        def chances(some: Sequence[Excerpt]) -> Tensor:
            return recipe.act_logits(recipe.read(recipe.pieces_of(some, views))).sigmoid()

        return [
            dict(sorted(zip(recipe.spec.acts, row), key=lambda pair: -pair[1]))
            for row in in_runs(chances, list(map(unwritten, excerpts)))
        ]

    def _with_replies(self, dialog: Dialog, replies: Sequence[str]) -> list[Excerpt]:
        (excerpt,) = self._excerpts([dialog])
        return [with_reply(excerpt, self._encode(reply)) for reply in replies]

    def _excerpts(self, dialogs: Sequence[Dialog]) -> list[Excerpt]:
        """As ingest stores a dialog, and then the reply that is to come."""
        excerpts = []
        for dialog in dialogs:
            turns = [
                Turn(self._encode(turn["content"]), speaker, at > 0 and speaker == ASSISTANT)
                for at, turn in enumerate(spoken(dialog))
                for speaker in [_SPEAKERS[turn["role"]]]
            ]
            given: Any = dialog if isinstance(dialog, Mapping) else {}
            facts, known = (
                list(map(self._encode, given.get(name) or ())) for name in ("persona", "knowledge")
            )
            reply = Turn(turns[0].tokens[:0], ASSISTANT, True, (), facts, known)
            excerpts.append(Excerpt([*turns, reply], [len(turns)], {}, content_key(turns)))
        return excerpts

    def _encode(self, text: str) -> Ints:
        assert self.recipe.tokenizer
        return np.array(self.recipe.tokenizer.encode(text, add_special_tokens=False).ids, np.int64)


def content_key(turns: Sequence[Turn]) -> int:
    """Seeds a dialog's samples, so that they do not depend on its place in a batch."""
    return zlib.crc32(b"".join(turn.tokens.tobytes() for turn in turns))


def _checked(message: Any) -> Message:
    """The message with a lower-case role, and with its content as one text."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise UserError(f"A message needs a `role` and a `content`, and this is {message!r:.80}.")
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = " ".join(part.get("text") or part.get("refusal") or "" for part in content)
    return {**message, "role": message["role"].lower(), "content": content}


def as_messages(dialog: Dialog) -> Messages:
    given: Any = dialog["messages"] if isinstance(dialog, Mapping) else dialog
    given = [given] if isinstance(given, str) else list(given)
    for message in (message for message in given if not isinstance(message, str)):
        _checked(message)
    return [
        {"role": ("assistant", "user")[(len(given) - at) % 2], "content": message}
        if isinstance(message, str)
        else message
        for at, message in enumerate(given)
    ]


def speech_of(messages: Messages) -> dict[int, Message]:
    """The user's and the assistant's messages that have words, by their places."""
    checked = enumerate(map(_checked, messages))
    speech = {at: m for at, m in checked if m["role"] in _SPEAKERS and m["content"].strip()}
    if not speech:
        raise UserError("A dialog needs at least one message with the role user or assistant.")
    return speech


def spoken(dialog: Dialog) -> list[Message]:
    """The speech alone, with one message for each run of a speaker. `at` is where the run ends."""
    speech: list[Message] = [
        message | {"at": at} for at, message in speech_of(as_messages(dialog)).items()
    ]
    runs = [list(run) for _, run in itertools.groupby(speech, lambda message: message["role"])]
    return [run[-1] | {"content": " ".join(m["content"].strip() for m in run)} for run in runs]
