"""The layouts that trainers of chat models share."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, cast

import msgspec
from msgspec import UNSET, Struct, UnsetType, field

from actwise.corpus import acts
from actwise.corpus.dialog import Dialog, Malformed, Message, noted, split_acts
from actwise.corpus.formats import Origin, reader
from actwise.corpus.provenance import is_corrected, is_mark
from actwise.corpus.text import tools
from actwise.corpus.text.roles import PRIVATE_NOTE, SYSTEM_PROMPT, Role, usual_role
from actwise.errors import UserError

_TEXT_PARTS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_TEXT_LISTS = ("dialog", "dialogue", "conversation", "utterances", "turns", "texts", "data")
_TRANSCRIPT_SPEAKER = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")
_TRUE, _FALSE = (True, "true", "True"), (False, "false", "False")
_RECORD_KEYS = {"id", "split", "persona", "knowledge", "label", "kto_tag", "chosen"}


class _PlainMessage(Struct, gc=False, forbid_unknown_fields=True):
    """Stands in for a Message. Most files decode straight into it, with no work in Python."""

    speaker: str = field(name="role")
    text: str = field(name="content")
    acts: str | list[str] | None = None
    learn: ClassVar[bool] = True
    notes: ClassVar[None] = None
    state: ClassVar[None] = None
    mentions: ClassVar[None] = None
    acts_by_model: ClassVar[bool] = False
    state_by_model: ClassVar[bool] = False


class _PlainShareGpt(_PlainMessage, gc=False, forbid_unknown_fields=True):
    speaker: str = field(name="from")
    text: str = field(name="value")


class _PlainChat(Struct, gc=False, forbid_unknown_fields=True):
    messages: list[_PlainMessage]
    id: str | int | None = None
    split: str | None = None


class _PlainShareGptChat(Struct, gc=False, forbid_unknown_fields=True):
    messages: list[_PlainShareGpt] = field(name="conversations")
    id: str | int | None = None
    split: str | None = None


class _Message(Struct, gc=False):
    role: str | None = None
    content: str | list[dict[str, Any] | str] | UnsetType | None = UNSET
    sender: Any = field(default=None, name="from")
    value: Any = UNSET
    acts: str | list[str] | None = None
    state: Any = None
    weight: float | None = None
    loss: Any = None
    train: Any = None
    refusal: Any = None
    tool_calls: Any = None
    function_call: Any = None
    private: Any = None
    internal: Any = None
    public: Any = None
    persona: list[str] | None = None
    knowledge: list[str] | None = None
    act_scores: Any = None
    labels: Any = None
    labelled_by: Any = None
    state_labels: Any = None


_MESSAGE_KEYS = frozenset(found.encode_name for found in msgspec.structs.fields(_Message))


def _plain_chat(chat: _PlainChat | _PlainShareGptChat) -> Dialog:
    name = None if chat.id is None else str(chat.id)
    return Dialog(cast(list[Message], chat.messages), chat.split, id=name)


def _has_messages(key: str) -> Callable[[Any], bool]:
    return lambda record: isinstance(record, dict) and _is_chat(record.get(key))


def _is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(item, dict)
        and ({"role", "content"} <= set(item) or {"from", "value"} <= set(item))
        for item in value
    )


def _has_keys(*choices: str) -> Callable[[Any], bool]:
    """Each choice lists keys, of which the record needs one with text or messages under it."""

    def accepts(record: Any) -> bool:
        return isinstance(record, dict) and all(
            any(
                isinstance(record.get(key), str) or _is_chat(record.get(key))
                for key in keys.split()
            )
            for keys in choices
        )

    return accepts


@reader(
    "messages",
    keys="messages role content",
    accepts=_has_messages("messages"),
    shortcut=(_PlainChat, _plain_chat),
    messages_key="messages",
)
def messages(record: Any, origin: Origin) -> Dialog:
    return _chat(record, "messages", origin)


@reader(
    "sharegpt",
    keys="conversations",
    accepts=_has_messages("conversations"),
    shortcut=(_PlainShareGptChat, _plain_chat),
    messages_key="conversations",
)
def sharegpt(record: Any, origin: Origin) -> Dialog:
    return _chat(record, "conversations", origin)


@reader(
    "conversation",
    keys="conversation",
    accepts=_has_messages("conversation"),
    messages_key="conversation",
)
def conversation(record: Any, origin: Origin) -> Dialog:
    return _chat(record, "conversation", origin)


@reader("message-list", accepts=_is_chat, messages_key="")
def message_list(record: Any, origin: Origin) -> Dialog:
    return Dialog(_messages(record, "record", origin))


@reader("alpaca", accepts=_has_keys("instruction", "output response chosen"))
def alpaca(record: Any, origin: Origin) -> Dialog:
    said = []
    for question, answer in record.get("history") or ():
        said += [Message("user", question), Message("assistant", answer)]
    request = [record["instruction"], record.get("input"), record.get("context")]
    said.append(Message("user", "\n".join(filter(None, request))))
    reply = next((key for key in ("output", "response", "chosen") if key in record), "output")
    said += _turn(record, reply, "assistant", origin)
    return _dialog(record, said, {"history", "instruction", "input", "context", reply}, origin)


@reader("completion", accepts=_has_keys("prompt", "completion response chosen"))
def completion(record: Any, origin: Origin) -> Dialog:
    """The prompt is context, even where the assistant speaks in it."""
    reply = next(
        (key for key in ("completion", "chosen", "response") if key in record), "completion"
    )
    said = _turn(record, reply, "assistant", origin)
    if not _is_whole_dialog(said):
        prompt = _turn(record, "prompt", "user", origin)
        for message in prompt:
            message.learn = False
        said = prompt + said
    return _dialog(record, said, {"prompt", reply}, origin)


@reader("preference", accepts=_has_keys("chosen", "rejected"))
def preference(record: Any, origin: Origin) -> Dialog:
    said = _turn(record, "chosen", "assistant", origin)
    if not _is_whole_dialog(said):
        prompt = next((key for key in ("question", "input", "query") if key in record), "prompt")
        return _dialog(record, _turn(record, prompt, "user", origin) + said, {prompt}, origin)
    return _dialog(record, said, set(), origin)


def _is_texts(value: Any) -> bool:
    is_list = isinstance(value, list) and len(value) > 1
    return is_list and all(type(text) is str for text in value)


def _has_texts(record: Any) -> bool:
    """Lists of single words are more often ids or a vocabulary."""
    lists = map(record.get, _TEXT_LISTS) if isinstance(record, dict) else [record]
    return any(
        " " in text or not text.isascii()
        for texts in filter(_is_texts, lists)
        for text in texts or ()
    )


@reader("texts", accepts=_has_texts)
def texts(record: Any, origin: Origin) -> Dialog:
    """Two speakers, `first` and `second`, alternate. A list of acts may stand beside the texts."""
    record = {"texts": record} if isinstance(record, list) else record
    key = next((key for key in _TEXT_LISTS if isinstance(record.get(key), list)), "dialog")
    acts_key = origin.options.columns.acts
    if acts_key is None:
        acts_key = "acts" if "acts" in record else "act"
    said = [Message(("first", "second")[at % 2], text) for at, text in enumerate(record[key])]
    if labels := record.get(acts_key):
        origin.log.used_flags.add(f"--columns.acts {acts_key}")
        if len(labels) != len(said):
            raise Malformed(f"there are {len(said)} turns, but {len(labels)} acts")
        for message, label in zip(said, labels):
            message.acts = label if isinstance(label, list | None) else str(label)
    _log_unread(record, record.keys() - _RECORD_KEYS - {key, acts_key}, origin)
    # DailyDialog numbers its acts, and is known by the emotions beside them.
    mapping = "dailydialog" if "emotion" in record and "act" in record else None
    return Dialog(said, record.get("split"), mapping)


def _chat(record: Any, key: str, origin: Origin) -> Dialog:
    if key not in record:
        raise Malformed(f"Object missing required field `{key}`")
    said = _messages(record[key], key, origin)
    awaits_reply = bool(said) and usual_role(said[-1].speaker) != Role.USUAL_ASSISTANT
    if awaits_reply and isinstance(record.get("chosen"), str | dict | list):
        chosen = _turn(record, "chosen", "assistant", origin)
        said = chosen if _is_whole_dialog(chosen) else said + chosen
    return _dialog(record, said, {key}, origin)


def _dialog(record: Any, said: list[Message], read: set[str], origin: Origin) -> Dialog:
    """Adds what any of the layouts may say of the whole record."""
    if said and any(str(record.get(key)).lower() == "false" for key in ("label", "kto_tag")):
        for message in reversed(said):  # KTO's mark of an undesirable last reply.
            if usual_role(message.speaker) == Role.USUAL_USER:
                break
            message.learn = False
    if record.get("persona") or record.get("knowledge"):
        notes = {key: record.get(key) or [] for key in ("persona", "knowledge")}
        noted(said, **msgspec.convert(notes, dict[str, list[str]]))
    if origin.options.keeps_tools:
        read = {*read, "system", "tools"}
        prompts = record.get("system"), tools.definitions(record.get("tools"))
        said += [Message(SYSTEM_PROMPT, text) for text in prompts if text and isinstance(text, str)]
    if is_mark(record.get("labels")):
        read = {*read, "labels"}
        if not any(message.state_by_model for message in said):  # Its messages have no marks.
            for message in said:
                message.acts_by_model = message.state_by_model = True
    _log_unread(record, record.keys() - _RECORD_KEYS - read, origin)
    name = record.get("id")
    return Dialog(said, record.get("split"), id=None if name is None else str(name))


def _turn(record: Any, key: str, speaker: str, origin: Origin) -> list[Message]:
    """A prompt or a reply, which may be text, a message, a list of messages or a transcript."""
    value = record[key]
    if not isinstance(value, str):
        return _messages([value] if isinstance(value, dict) else value, key, origin)
    opening, *rest = _TRANSCRIPT_SPEAKER.split(value.strip())
    if opening or not rest:
        return [Message(speaker, value)]
    return [Message(name, text) for name, text in zip(rest[::2], rest[1::2])]


def _is_whole_dialog(said: Sequence[Message]) -> bool:
    return any(usual_role(message.speaker) == Role.USUAL_USER for message in said)


def _messages(items: Any, key: str, origin: Origin) -> list[Message]:
    try:
        parsed = msgspec.convert(items, list[_Message], strict=False)
    except msgspec.ValidationError as error:
        raise Malformed(str(error).replace("`$", f"`$.{key}")) from None
    given = origin.options.columns
    for role in ("acts", "state"):
        if (name := getattr(given, role)) is not None:
            for message, item in zip(parsed, items):
                setattr(message, role, item.get(name))
                if name in item:
                    origin.log.used_flags.add(f"--columns.{role} {name}")
    if unread := set().union(*items) - _MESSAGE_KEYS - {given.acts, given.state}:
        for item in items:
            _log_unread(item, unread & item.keys(), origin)
    said = [_message(message) for message in parsed]
    for spoken, item in zip(said, items if origin.options.keeps_tools else ()):
        side, spoken.text = tools.as_speech(spoken.speaker, spoken.text, item)
        if side:  # Under the name that its layout has for that side.
            spoken.speaker = side if "role" in item else {"user": "human", "assistant": "gpt"}[side]
    for at, message in enumerate(parsed):
        if message.persona or message.knowledge:
            noted(said[at:], persona=message.persona or (), knowledge=message.knowledge or ())
    return said


def _message(message: _Message) -> Message:
    speaker = message.role or message.sender
    if speaker is None:
        raise Malformed("a message has no `role`")
    if message.private in _TRUE or message.internal in _TRUE or message.public in _FALSE:
        speaker = PRIVATE_NOTE
    text = message.content if type(message.content) is str else _words(message)
    learn = message.weight != 0 and message.loss not in _FALSE and message.train not in _FALSE
    state = message.state
    if state is not None and not (isinstance(state, str) and state):
        state = json.dumps({} if state == "" else state, default=str)
    said = Message(speaker, text, message.acts, learn, state=state)
    if message.acts and (is_mark(message.labels) or is_mark(message.labelled_by)):
        names = split_acts(message.acts) if isinstance(message.acts, str) else message.acts
        said.acts_by_model = not is_corrected(names, message.act_scores)
    said.state_by_model = is_mark(message.state_labels)
    return said


def _words(message: _Message) -> str:
    """The text of a message whose `content` is not simply text."""
    if isinstance(message.content, list):
        return " ".join(
            part if isinstance(part, str) else part[_TEXT_PARTS[part["type"]]]
            for part in message.content
            if isinstance(part, str) or part["type"] in _TEXT_PARTS
        )
    is_call = message.tool_calls or message.function_call
    if message.content is UNSET and message.value is UNSET and not (is_call or message.refusal):
        raise Malformed("a message has no `content`")
    return cast(str, message.value or message.refusal or "")  # Types are checked by column.


def _log_unread(item: dict[str, Any], keys: set[str], origin: Origin) -> None:
    """Record keys that are not read, and refuse one that seems to hold acts."""
    unread = origin.log.file(origin.file.name).unread
    for key in sorted(keys - unread):
        if item[key] is None or item[key] == []:
            continue
        unread.add(key)
        values = item[key] if isinstance(item[key], list) else [item[key]]
        if origin.options.columns.acts is None and acts.look_like_acts(key, list(map(str, values))):
            raise UserError(
                f"{origin.file.name}, line {origin.line}: {acts.unread_acts_advice(key)}."
            )
