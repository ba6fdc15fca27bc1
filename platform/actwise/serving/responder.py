"""Answers a batch of requests with one model, and remembers their dialogs."""

import contextlib
import ctypes
import hashlib
import json
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from actwise.errors import UserError
from actwise.inference.dialog_model import ChatMessage, DialogModel
from actwise.recipes.base import Recipe
from actwise.serving.protocol import ChatRequest, Reply

_REMEMBERED_REPLIES = 20_000
_SECONDS_BETWEEN_TRIMS = 10


class Turn(NamedTuple):
    request: ChatRequest
    on_text: Callable[[str], None]
    """Hears the reply so far, where no later step can change it."""


class Responder:
    """For one thread at a time."""

    def __init__(self, model: DialogModel) -> None:
        self.model, recipe = model, model.recipe
        self._trimmed_at = time.monotonic()
        self._lifetime = contextlib.ExitStack()
        self._lifetime.enter_context(recipe.caching_prefixes())
        self._replies: OrderedDict[bytes, ChatMessage] = OrderedDict()
        """A task model's, by the dialog up to them. Clients send them back without their states."""
        self._streams = bool(recipe.spec.chat_template) and type(recipe).respond is Recipe.respond

    def answer(self, turns: Sequence[Turn]) -> list[Reply | UserError]:
        """Those with the same decoding are written together."""
        groups: dict[str, list[int]] = {}
        for at, turn in enumerate(turns):
            groups.setdefault(repr(turn.request.decoding()), []).append(at)
        found: dict[int, Reply | UserError] = {}
        for places in groups.values():
            found |= zip(places, self._together([turns[at] for at in places]))
        self._trim_heap()
        return [found[at] for at in range(len(turns))]

    def _trim_heap(self) -> None:
        """Cached tensors fragment glibc's heap, which would otherwise keep every freed page."""
        if time.monotonic() - self._trimmed_at > _SECONDS_BETWEEN_TRIMS:
            ctypes.CDLL(None).malloc_trim(0)
            self._trimmed_at = time.monotonic()

    def _together(self, turns: Sequence[Turn]) -> Sequence[Reply | UserError]:
        recipe, lengths = self.model.recipe, [0] * len(turns)

        def on_token(at: int, tokens: list[int]) -> None:
            lengths[at], (request, on_text) = len(tokens), turns[at]
            if request.stream and not request.stop:
                text = recipe.text(tokens).rstrip("\ufffd")
                on_text(text.partition("<")[0].rstrip())  # A call of a tool may start there.

        dialogs = [turn.request.dialog() for turn in turns]
        recipe.on_token = on_token if self._streams else None
        try:
            recalled = list(map(self._with_states, dialogs))
            messages = self.model.replies(recalled, **turns[0].request.decoding())
        except UserError as error:  # One bad dialog must not fail the others.
            return [error] if len(turns) == 1 else [self._together([turn])[0] for turn in turns]
        finally:
            recipe.on_token = None
        return list(map(self._reply, turns, dialogs, messages, lengths))

    def _reply(
        self, turn: Turn, dialog: Mapping[str, Any], message: ChatMessage, size: int
    ) -> Reply:
        size = size or self._count(message["content"])
        limit = turn.request.decoding().get("max_tokens", self.model.recipe.spec.limits.utterance)
        for stop in turn.request.stop or ():
            message["content"] = message["content"].partition(stop)[0]
        if "state" in message:
            self._replies[_keys([*dialog["messages"], message])[-1]] = message
            if len(self._replies) > _REMEMBERED_REPLIES:
                self._replies.popitem(last=False)
        prompt = sum(self._count(str(m.get("content", ""))) for m in dialog["messages"])
        return Reply(message, prompt, size, size >= limit)

    def _with_states(self, dialog: Mapping[str, Any]) -> dict[str, Any]:
        messages = dialog["messages"]
        recalled = map(self._replies.get, _keys(messages), messages) if self._replies else messages
        return {**dialog, "messages": list(recalled)}

    def _count(self, text: str) -> int:
        assert self.model.recipe.tokenizer
        return len(self.model.recipe.tokenizer.encode(text, add_special_tokens=False))


def _keys(messages: Sequence[Mapping[str, Any]]) -> list[bytes]:
    """For each message, a hash of it and all before it."""
    digest, keys = hashlib.blake2b(digest_size=16), []
    for message in messages:
        digest.update(json.dumps([message["role"], message.get("content")]).encode())
        keys.append(digest.digest())
    return keys
