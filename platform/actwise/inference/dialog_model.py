"""A trained model in use: chat messages in; replies, acts and rankings out."""

import itertools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from actwise.batches.layouts import Example, Views
from actwise.corpus.provenance import add_acts, likely_acts
from actwise.corpus.text.orthography import Orthography
from actwise.corpus.text.roles import SYSTEM_NAMES, Role, plain_name, usual_role
from actwise.corpus.text.tools import as_speech, definitions, split_calls
from actwise.errors import UserError
from actwise.recipes.base import REPLIES, Recipe, in_batches, with_reply, without_reply
from actwise.shards.turn import ASSISTANT, USER, Ints, Turn
from actwise.tagging.scores import act_scores
from actwise.tagging.utterances import Utterances

ChatMessage = dict[str, Any]
Texts = Sequence[str]
ChatMessages = Sequence[Mapping[str, Any]]
DialogInput = str | Sequence[str] | ChatMessages | Mapping[str, Any]
"""Chat messages; texts that take turns and end with the user's; or a record with `messages`, and
perhaps `persona` and `knowledge`."""

_SPEAKERS = {"assistant": ASSISTANT, "user": USER}
_ROLES = {Role.USUAL_ASSISTANT: "assistant", Role.USUAL_USER: "user"}


class DialogModel:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe.eval()
        self._orthography = Orthography(**recipe.spec.options.get("orthography", {}))
        normalizer = recipe.tokenizer and recipe.tokenizer.normalizer
        self._has_case = not normalizer or normalizer.normalize_str("A").endswith("A")

    def reply(self, dialog: DialogInput, **decoding: Any) -> ChatMessage:
        """The assistant's next message, ready to be appended. See `Decoding` for the keywords."""
        return self.replies([dialog], **decoding)[0]

    @torch.no_grad()
    def replies(self, dialogs: Sequence[DialogInput], **decoding: Any) -> list[ChatMessage]:
        """Much faster than one at a time."""
        contexts = [[m["content"] for m in map(_checked, as_messages(d))] for d in dialogs]
        return self.answers(self._examples(dialogs), contexts, **decoding)

    @torch.no_grad()
    def acts(self, dialog: DialogInput) -> dict[str, float]:
        """The probability of each act in the next reply, likeliest first."""
        (probabilities,) = self._acts(self._examples([dialog]))
        return probabilities

    @torch.no_grad()
    def rank(self, dialog: DialogInput, candidates: Sequence[str]) -> list[tuple[str, float]]:
        """The candidates for the next reply with their scores, best first."""
        scores = in_batches(self.recipe.fit, self._with_replies(dialog, candidates))
        return sorted(zip(candidates, scores), key=lambda pair: -pair[1])

    @torch.no_grad()
    def logits(self, dialog: DialogInput, reply: str) -> Tensor:
        """[tokens, vocabulary]: the predictions for each token of a reply, and for its end."""
        recipe = self.recipe
        pieces = recipe.pieces_of(self._with_replies(dialog, [reply]), REPLIES)
        return recipe.logits(recipe.collate(pieces, REPLIES))

    def tag(self, dialogs: Sequence[DialogInput]) -> list[Any]:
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

    def _add_labels(self, dialogs: list[list[ChatMessage]]) -> None:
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

    def answers(
        self, examples: Sequence[Example], contexts: Sequence[Texts], **decoding: Any
    ) -> list[ChatMessage]:
        """`contexts` has each example's turns as they were written."""
        recipe = self.recipe
        written = recipe.respond(examples, recipe.decoding.changed(**decoding))
        return [
            {
                **self.as_message(self.spelt(recipe.text(tokens), context)),
                "acts": [act for act, probability in probabilities.items() if probability > 0.5],
            }
            for tokens, context, probabilities in zip(written, contexts, self._acts(examples))
        ]

    def spelt(self, reply: str, context: Texts) -> str:
        """A chat model's reply stays as it is, so that it answers alike in any runtime."""
        if self.recipe.spec.chat_template:
            return reply
        return self._orthography.restore(reply, context, self._has_case)

    def context_of(self, example: Example) -> Texts:
        """For a stored example, whose text is gone."""
        return [self.recipe.text(turn.tokens) for turn in example.turns[: example.replies[-1]]]

    def as_message(self, text: str) -> ChatMessage:
        content, calls = split_calls(text) if self.recipe.spec.chat_template else (text, [])
        return {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})

    def _acts(self, examples: Sequence[Example]) -> list[dict[str, float]]:
        recipe, views = self.recipe, Views(reply=False)
        if not recipe.views(training=False).act:
            return [{} for _ in examples]

        def probabilities(some: Sequence[Example]) -> Tensor:
            return recipe.act_logits(recipe.encode(recipe.pieces_of(some, views))).sigmoid()

        return [
            dict(sorted(zip(recipe.spec.acts, row), key=lambda pair: -pair[1]))
            for row in in_batches(probabilities, list(map(without_reply, examples)))
        ]

    def _with_replies(self, dialog: DialogInput, replies: Sequence[str]) -> list[Example]:
        (example,) = self._examples([dialog])
        return [with_reply(example, self._encode(reply)) for reply in replies]

    def _examples(self, dialogs: Sequence[DialogInput]) -> list[Example]:
        """As ingest stores a dialog, and then the reply that is to come."""
        examples = []
        for dialog in dialogs:
            given: Any = dialog if isinstance(dialog, Mapping) else {}
            messages, system = as_messages(dialog), ""
            if self.recipe.spec.chat_template:
                messages, system = list(map(_with_tools, messages)), _system_prompt(messages, given)
            turns = [
                Turn(self._encode(turn["content"]), speaker, at > 0 and speaker == ASSISTANT)
                for at, turn in enumerate(spoken(messages))
                for speaker in [_SPEAKERS[turn["role"]]]
            ]
            facts, known = (
                list(map(self._encode, given.get(name) or ())) for name in ("persona", "knowledge")
            )
            reply = Turn(turns[0].tokens[:0], ASSISTANT, True, (), facts, known)
            reply = reply._replace(system=self._encode(system).tolist())
            examples.append(Example([*turns, reply], [len(turns)], {}, content_key(turns)))
        return examples

    def _encode(self, text: str) -> Ints:
        assert self.recipe.tokenizer
        return np.array(self.recipe.tokenizer.encode(text, add_special_tokens=False).ids, np.int64)


def content_key(turns: Sequence[Turn]) -> int:
    """Seeds a dialog's samples, so that they do not depend on its place in a batch."""
    return zlib.crc32(b"".join(turn.tokens.tobytes() for turn in turns))


def _checked(message: Any) -> ChatMessage:
    """The message with its role as ingest reads it, and with its content as one text."""
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        raise UserError(f"A message needs a `role` and a `content`, and this is {message!r:.80}.")
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = " ".join(part.get("text") or part.get("refusal") or "" for part in content)
    return {**message, "role": _ROLES.get(usual_role(message["role"])), "content": content}


def _with_tools(message: Mapping[str, Any]) -> ChatMessage:
    side, text = as_speech(message["role"], _checked(message)["content"], message)
    return {"role": side or message["role"], "content": text}


def _system_prompt(messages: ChatMessages, record: Mapping[str, Any]) -> str:
    """As ingest stores it."""
    first = itertools.takewhile(lambda m: plain_name(m["role"]) in SYSTEM_NAMES, messages)
    texts = [*(_checked(m)["content"] for m in first), record.get("system")]
    return "\n\n".join(filter(None, [*texts, definitions(record.get("tools"))])).strip()


def as_messages(dialog: DialogInput) -> ChatMessages:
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


def speech_of(messages: ChatMessages) -> dict[int, ChatMessage]:
    """The user's and the assistant's messages that have words, by their places."""
    checked = enumerate(map(_checked, messages))
    speech = {at: m for at, m in checked if m["role"] in _SPEAKERS and m["content"].strip()}
    if not speech:
        raise UserError("A dialog needs at least one message with the role user or assistant.")
    return speech


def spoken(dialog: DialogInput) -> list[ChatMessage]:
    """The speech alone, with one message for each run of a speaker. `at` is where the run ends."""
    speech: list[ChatMessage] = [
        message | {"at": at} for at, message in speech_of(as_messages(dialog)).items()
    ]
    runs = [list(run) for _, run in itertools.groupby(speech, lambda message: message["role"])]
    return [run[-1] | {"content": " ".join(m["content"].strip() for m in run)} for run in runs]
