"""The two formats of chat fine-tuning."""

from __future__ import annotations

from typing import Any

from msgspec import UNSET, Struct, UnsetType, field

from actwise.corpus.dialog import Dialog, Malformed, Message, noted
from actwise.corpus.formats import Origin, reader


class _Message(Struct, gc=False):
    role: str
    content: str | list[dict[str, Any]] | UnsetType | None = UNSET
    acts: str | list[str] | None = None
    weight: float | None = None
    tool_calls: Any = None
    function_call: Any = None
    persona: list[str] | None = None
    knowledge: list[str] | None = None


class _Chat(Struct, gc=False):
    messages: list[_Message]
    split: str | None = None
    persona: list[str] | None = None
    knowledge: list[str] | None = None


@reader("messages", keys="messages role content", record=_Chat)
def messages(record: _Chat, origin: Origin) -> Dialog:
    said = [
        Message(
            message.role,
            text if type(text := message.content) is str else _words(message),
            message.acts,
            message.weight != 0,
        )
        for message in record.messages
    ]
    holders: list[_Chat | _Message] = [record, *record.messages]
    for at, given in enumerate(holders):
        if given.persona or given.knowledge:
            noted(
                said[max(0, at - 1) :], persona=given.persona or (), knowledge=given.knowledge or ()
            )
    return Dialog(said, record.split)


def _words(message: _Message) -> str:
    """Of a message that is a tool call, or a list of parts."""
    if message.content is UNSET and not (message.tool_calls or message.function_call):
        raise Malformed("a message has no `content`")
    parts = message.content if isinstance(message.content, list) else []
    return " ".join(part["text"] for part in parts if part["type"].endswith("text"))


class _Said(Struct, gc=False):
    speaker: str = field(name="from")
    value: str
    acts: str | list[str] | None = None


class _Shared(Struct, gc=False):
    conversations: list[_Said]


@reader("sharegpt", keys="conversations from value", record=_Shared)
def sharegpt(record: _Shared, origin: Origin) -> Dialog:
    return Dialog([Message(said.speaker, said.value, said.acts) for said in record.conversations])
