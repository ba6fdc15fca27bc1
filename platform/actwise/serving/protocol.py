"""OpenAI's chat completions: the requests, and the forms of answers and errors."""

import json
import time
import uuid
from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

MOST_BYTES = 1 << 20
_MOST_MESSAGES = 2048
_EXTRAS = ("acts", "state", "matches", "entities")
"""Fields of a reply's message that OpenAI's lacks."""


class ApiError(Exception):
    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.param = status, param

    def body(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        code = {401: "invalid_api_key"}.get(self.status)
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": code}}


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Function(BaseModel):
    name: str
    arguments: str | dict[str, Any] = "{}"


class ToolCall(BaseModel):
    function: Function


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[TextPart] | None = None
    tool_calls: list[ToolCall] | None = None


Messages = Annotated[list[Message], Field(min_length=1, max_length=_MOST_MESSAGES)]
Stops = Annotated[
    list[Annotated[str, Field(min_length=1)]] | None,
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class ChatRequest(BaseModel):
    """An option that would change the reply, and that is not followed, is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    messages: Messages
    model: str | None = None
    stream: bool | None = None
    stream_options: dict[str, bool] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int | None = None
    max_tokens: Annotated[int, Field(gt=0, le=1 << 20)] | None = None
    max_completion_tokens: Annotated[int, Field(gt=0, le=1 << 20)] | None = None
    stop: Stops = None
    tools: list[dict[str, Any]] | None = None
    persona: list[str] | None = None
    knowledge: list[str] | None = None
    tool_choice: Literal["auto"] | None = None
    n: Literal[1] | None = None
    frequency_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    presence_penalty: Annotated[float, Field(ge=0, le=0)] | None = None
    logprobs: Literal[False] | None = None
    user: str | None = None
    metadata: dict[str, str] | None = None
    store: bool | None = None

    def dialog(self) -> dict[str, Any]:
        wanted = {"messages", "tools", "persona", "knowledge"}
        return self.model_dump(include=wanted, exclude_none=True)

    def decoding(self) -> dict[str, Any]:
        given = {
            "temperature": self.temperature,
            "top_p": None if self.top_p == 1 else self.top_p,
            "seed": self.seed and self.seed % 2**32,
            "max_tokens": self.max_completion_tokens or self.max_tokens,
        }
        return {name: value for name, value in given.items() if value is not None}


class TaggedDialog(BaseModel):
    messages: Messages


class TagRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")
    dialogs: list[TaggedDialog]


class Reply(NamedTuple):
    message: dict[str, Any]
    prompt_tokens: int
    completion_tokens: int
    is_cut: bool


class Completion:
    """One answer, whole or in chunks."""

    def __init__(self, model: str) -> None:
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        self._head["model"] = model

    def whole(self, reply: Reply) -> dict[str, Any]:
        message = {"role": "assistant", "content": reply.message["content"]} | _rest(reply.message)
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        return self._head | {"object": "chat.completion", "choices": [choice], **_usage(reply)}

    def chunk(self, delta: Mapping[str, Any], finish_reason: str | None = None) -> str:
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])

    def last_chunks(self, reply: Reply, with_usage: bool) -> str:
        usage = self._event(choices=[], **_usage(reply)) if with_usage else ""
        return self.chunk(_rest(reply.message), _finish_reason(reply)) + usage + "data: [DONE]\n\n"

    def _event(self, **fields: Any) -> str:
        return event(self._head | {"object": "chat.completion.chunk"} | fields)


def event(body: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"


def _rest(message: Mapping[str, Any]) -> dict[str, Any]:
    """All but the role and the content."""
    calls = [
        {"index": at, "id": f"call_{uuid.uuid4().hex[:24]}", "type": "function"}
        | {"function": call["function"] | {"arguments": _as_json(call["function"]["arguments"])}}
        for at, call in enumerate(message.get("tool_calls", ()))
    ]
    extras = {name: message[name] for name in _EXTRAS if name in message}
    return extras | ({"tool_calls": calls} if calls else {})


def _as_json(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def _finish_reason(reply: Reply) -> str:
    return "tool_calls" if "tool_calls" in reply.message else "length" if reply.is_cut else "stop"


def _usage(reply: Reply) -> dict[str, Any]:
    counts = {"prompt_tokens": reply.prompt_tokens, "completion_tokens": reply.completion_tokens}
    return {"usage": counts | {"total_tokens": sum(counts.values())}}
