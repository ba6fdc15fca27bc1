"""The two formats of chat fine-tuning."""

from __future__ import annotations

from typing import Any

from actwise.corpus.dialog import Dialog, Message
from actwise.corpus.formats import Origin, reader


@reader("messages", keys="messages role content")
def messages(record: Any, origin: Origin) -> Dialog:
    return Dialog(
        [
            Message(
                message["role"],
                text if type(text := message.get("content")) is str else _text(message),
                message.get("acts"),
                message.get("weight") != 0,
            )
            for message in record["messages"]
        ],
        record.get("split"),
    )


@reader("sharegpt", keys="conversations from value")
def sharegpt(record: Any, origin: Origin) -> Dialog:
    turns = record["conversations"]
    return Dialog([Message(turn["from"], turn["value"], turn.get("acts")) for turn in turns])


def _text(message: Any) -> Any:
    """The words of a message that is a tool call, or a list of parts."""
    is_call = "tool_calls" in message or "function_call" in message
    content = message.get("content") if is_call else message["content"]
    if isinstance(content, list):
        return " ".join(part["text"] for part in content if part["type"].endswith("text"))
    return "" if content is None else content
