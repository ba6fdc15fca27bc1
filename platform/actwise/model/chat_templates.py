"""Finds the tokens that a model's chat template puts around messages, by rendering samples.

Shards hold each turn's own tokens, so a dialog is laid out without running Jinja again.
"""

from collections.abc import Sequence
from typing import Any

import jinja2
from tokenizers import Tokenizer

from actwise.batches.chat_template import ChatTemplate
from actwise.errors import UserError
from actwise.shards.tokenizer import transformers_tokenizer

_ROLES = {"s": "system", "u": "user", "a": "assistant"}
_SAMPLES = [f"{word} {number}?" for number, word in enumerate(["Ja", "Qi", "Zo", "Vu", "Xe", "Wy"])]
_PLAIN = (
    "{{ bos_token or '' }}{% for message in messages %}{{ message.role | capitalize }}:GAP"
    "{{ message.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{{ 'GAP' | trim(' ') }}{% endif %}"
)
_FOR_BASE_MODELS = [_PLAIN.replace("GAP", gap) for gap in ("\n", " ")]
"""SentencePiece starts a text with a space, so it needs the second."""


class _Mismatch(Exception):
    pass


def read_chat_template(backbone: str, tokenizer: Tokenizer, max_positions: int) -> ChatTemplate:
    library = transformers_tokenizer(backbone)
    sources = [library.get_chat_template()] if library.chat_template else _FOR_BASE_MODELS
    for source in sources:
        try:
            return _Renderer(library, tokenizer, source).template(max_positions // 4)
        except (_Mismatch, jinja2.TemplateError) as error:
            cause = str(error)
    raise UserError(
        f"The chat template of {backbone} cannot be followed exactly: {cause}. Save a copy of the "
        "model with another template, or with none."
    )


class _Renderer:
    def __init__(self, library: Any, tokenizer: Tokenizer, source: str) -> None:
        self.library, self.source = library, source
        self.tokenizer = Tokenizer.from_str(tokenizer.to_str())  # It reads special tokens as such.

    def template(self, max_system_tokens: int) -> ChatTemplate:
        opening, assistant, user, again, _, reply_header = self.gaps("uauau")
        first_opening, first_reply_header = self.gaps("u")
        if (assistant, opening, reply_header) != (again, first_opening, first_reply_header):
            raise _Mismatch("it marks a turn in a way that depends on the turn's place")
        if not user or user[0] not in self.tokenizer.get_added_tokens_decoder():
            raise _Mismatch("no special token ends the assistant's turn")
        # A template that lets only the user begin gets an empty turn of the user's.
        greeting = (self.optional_gaps("au") or [opening + assistant])[0]
        system_opening, closings = self.system_gaps(assistant)
        return ChatTemplate(
            openings=[greeting, opening],
            system_opening=system_opening,
            system_closings=closings,
            headers=[assistant, user],
            reply_header=reply_header,
            end=user[0],
            task_header=self.encode("State:"),
            max_system_tokens=max_system_tokens,
            source=self.source,
            special_tokens={
                k: str(v) for k, v in self.library.special_tokens_map.items() if isinstance(v, str)
            },
        )

    def system_gaps(self, assistant: list[int]) -> tuple[list[int], list[list[int]]]:
        if not (gaps := self.optional_gaps("suau")):
            return [], []
        greeted = self.optional_gaps("sau")
        return gaps[0], [greeted[1] if greeted else gaps[1] + assistant, gaps[1]]

    def optional_gaps(self, roles: str) -> list[list[int]] | None:
        try:
            return self.gaps(roles)
        except _Mismatch, jinja2.TemplateError:
            return None

    def gaps(self, roles: str) -> list[list[int]]:
        """The tokens before each message of a dialog with these roles, and after the last."""
        messages = [{"role": _ROLES[role], "content": text} for role, text in zip(roles, _SAMPLES)]
        options = {"add_generation_prompt": True, "tokenize": False, "enable_thinking": False}
        text = self.library.apply_chat_template(messages, chat_template=self.source, **options)
        rest, gaps = self.encode(text), []
        for message in messages:
            own = self.encode(message["content"])
            start = _index(rest, own)
            gaps.append(rest[:start])
            rest = rest[start + len(own) :]
        return [*gaps, rest]

    def encode(self, text: str) -> list[int]:
        tokens: list[int] = self.tokenizer.encode(text, add_special_tokens=False).ids
        return tokens


def _index(tokens: Sequence[int], part: Sequence[int]) -> int:
    for start in range(len(tokens)):
        if tokens[start : start + len(part)] == part:
            return start
    raise _Mismatch("a message has other tokens within it than by itself")
