"""Corpora of a user and an assistant, in their publishers' layouts."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Mention, Message
from actwise.corpus.formats import Origin, reader
from actwise.corpus.readers.multiwoz_names import slot_name, state_of


def _message(
    speaker: str,
    text: str,
    acts: Sequence[str] | None = None,
    state: Mapping[str, Any] | None = None,
    mentions: Iterable[Mention] = (),
) -> Message:
    """In these corpora 'system' is the assistant, not a prompt."""
    message = Message("assistant" if speaker.lower() == "system" else speaker, text, acts)
    if state is not None:
        message.state = msgspec.json.encode(state).decode()
    if listed := list(mentions):
        message.mentions = msgspec.json.encode(listed).decode()
    return message


@reader("sgd", keys="turns speaker utterance frames", mapping="sgd")
def sgd(record: Any, origin: Origin) -> Dialog:
    """A turn has frames only for the services that it is about, so the others' states stay."""
    messages, state = [], {}
    for turn in record["turns"]:
        for frame in (frame for frame in turn["frames"] if "state" in frame):
            domain = re.sub(r"s?_\d+$", "", frame["service"])
            state[domain] = {slot: said[-1] for slot, said in frame["state"]["slot_values"].items()}
        actions = [action for frame in turn["frames"] for action in frame["actions"]]
        mentions = (
            Mention(action["act"], action.get("slot", ""), value)
            for action in actions
            for value in action.get("values") or [""]
        )
        acts = [action["act"] for action in actions]
        messages.append(_message(turn["speaker"], turn["utterance"], acts, state or None, mentions))
    return Dialog(messages)


@reader("multiwoz22", keys="turns speaker utterance frames turn_id", mapping="multiwoz")
def multiwoz22(record: Any, origin: Origin) -> Dialog:
    labels = origin.beside(_by_dialog, "dialog_acts.json", "../dialog_acts.json") or {}
    turn_labels = msgspec.json.decode(labels.get(_multiwoz_id(record["dialogue_id"]), b"{}"))
    messages = []
    for turn in record["turns"]:
        acts = turn_labels.get(turn["turn_id"], {}).get("dialog_act", {})
        state = state_of(
            (frame["service"], slot, values[0])
            for frame in turn["frames"]
            for slot, values in frame.get("state", {}).get("slot_values", {}).items()
        )
        said = turn["speaker"], turn["utterance"]
        messages.append(_message(*said, list(acts), state or None, _multiwoz_mentions(acts)))
    return Dialog(messages)


@reader("multiwoz", keys="log text metadata", keyed=True, mapping="multiwoz")
def multiwoz(record: Any, origin: Origin) -> Dialog:
    """Versions 2.0 and 2.1. The log has no speakers: by definition the user's turns are even."""
    name = _multiwoz_id(origin.key)
    labels = origin.beside(_by_dialog, "dialogue_acts.json", "system_acts.json") or {}
    system_acts = msgspec.json.decode(labels.get(name, b"{}"))
    messages = []
    for at, turn in enumerate(record["log"]):
        acts = turn.get("dialog_act", system_acts.get(str(at // 2 + 1)) if at % 2 else None)
        acts = acts if isinstance(acts, dict) else {}  # Or it is "No Annotation".
        state = multiwoz_state(turn["metadata"]) if turn.get("metadata") else None
        said = "assistant" if at % 2 else "user", turn["text"]
        messages.append(_message(*said, list(acts), state, _multiwoz_mentions(acts)))
    for split in ("test", "val"):
        lists = (f"{split}ListFile{ending}" for ending in ("", ".txt", ".json"))
        if name in (origin.beside(_ids, *lists) or ()):
            return Dialog(messages, split)
    return Dialog(messages)


def multiwoz_state(metadata: Any) -> dict[str, dict[str, str]]:
    return state_of(
        (domain, slot, value)
        for domain, parts in metadata.items()
        for part in parts.values()
        for slot, value in part.items()
        if value and isinstance(value, str)
    )


def _multiwoz_mentions(acts: Mapping[str, Any]) -> Iterator[Mention]:
    for name, pairs in acts.items():
        for slot, value in pairs or [("none", "")]:
            slot = slot_name(slot)
            yield Mention(name.rpartition("-")[2], "" if slot == "none" else slot, str(value))


def _multiwoz_id(name: str) -> str:
    return name.upper().removesuffix(".JSON")


def _ids(content: bytes) -> set[str]:
    return set(map(_multiwoz_id, content.decode().split()))


def _by_dialog(content: bytes) -> dict[str, msgspec.Raw]:
    labels = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    return {_multiwoz_id(name): acts for name, acts in labels.items()}


@reader("convlab", keys="dataset data_split turns speaker utterance")
def convlab(record: Any, origin: Origin) -> Dialog:
    corpus = re.sub(r"(?<=multiwoz)\d+|(?<=sgd)\d|(?<=dstc)\d|(?<=^tm)\d", "", record["dataset"])
    if corpus == "crosswoz":  # Its acts are named as MultiWOZ's are.
        corpus = "multiwoz"
    messages = []
    for turn in record["turns"]:
        acts = [act for some in turn.get("dialogue_acts", {}).values() for act in some]
        names = [_domain_and_act(act) if corpus == "multiwoz" else act["intent"] for act in acts]
        messages.append(
            _message(
                f"peer {turn['speaker']}" if corpus == "dailydialog" else turn["speaker"],
                turn["utterance"],
                [] if corpus == "tm" else names,  # Taskmaster's only carry slot spans.
                turn.get("state") or None,
                (Mention(a["intent"], a.get("slot", ""), str(a.get("value", ""))) for a in acts),
            )
        )
    return Dialog(messages, record["data_split"], mapping=corpus)


def _domain_and_act(act: dict[str, str]) -> str:
    """CrossWOZ writes a greeting as the intent `General` in the domain `greet`."""
    if act["intent"].lower() == "general":
        return f"general-{act['domain']}"
    return f"{act['domain']}-{act['intent']}"


@reader("simjoint", keys="turns user_utterance", mapping="simjoint")
def simjoint(record: Any, origin: Origin) -> Dialog:
    """A turn holds the system's words, then the user's, and then the state."""
    messages = []
    for turn in record["turns"]:
        state = {pair["slot"]: pair["value"] for pair in turn.get("dialogue_state", ())}
        for side in (side for side in ("system", "user") if f"{side}_utterance" in turn):
            acts = turn.get(f"{side}_acts", ())
            messages.append(
                _message(
                    side,
                    turn[f"{side}_utterance"]["text"],
                    [act["type"] for act in acts],
                    state if side == "user" and state else None,
                    (Mention(a["type"], a.get("slot", ""), a.get("value", "")) for a in acts),
                )
            )
    return Dialog(messages)


@reader("star", keys="Events DialogueID", mapping="star")
def star(record: Any, origin: Origin) -> Dialog:
    return Dialog(
        [
            Message(event["Agent"], event["Text"], [event.get("ActionLabel") or "null"])
            for event in record["Events"]
            if event["Action"] in ("utter", "pick_suggestion")
        ]
    )


@reader("taskmaster", keys="conversation_id utterances speaker text")
def taskmaster(record: Any, origin: Origin) -> Dialog:
    """It has slot spans and no states, so a state is the user's latest span of each slot."""
    messages, state = [], dict[str, str]()
    for turn in record["utterances"]:
        mentions = [
            Mention("", re.sub(r"^\w+_\w+\.|\.accept$", "", label["name"]), segment["text"])
            for segment in turn.get("segments") or ()
            for label in segment["annotations"][:1]
            if not label["name"].endswith(".reject")
        ]
        if turn["speaker"].lower() == "user":
            state |= {slot.replace(".", "_"): value for _, slot, value in mentions}
        messages.append(_message(turn["speaker"], turn["text"], None, state or None, mentions))
    return Dialog(messages)


@reader("kvret", keys="dialogue turn data utterance")
def kvret(record: Any, origin: Origin) -> Dialog:
    domain = record.get("scenario", {}).get("task", {}).get("intent", "")
    messages, slots = [], dict[str, str]()
    for turn in record["dialogue"]:
        slots |= turn["data"].get("slots", {})
        state = {domain: slots} if slots else None
        messages.append(_message(turn["turn"], turn["data"]["utterance"], None, state))
    return Dialog(messages)


@reader("camrest", keys="dial usr transcript sent", mapping="camrest")
def camrest(record: Any, origin: Origin) -> Dialog:
    """Only ConvLab's copy has acts: the original's `slu` is the state so far."""
    messages = []
    for turn in record["dial"]:
        user, system = turn["usr"], turn["sys"]
        informed = (act["slots"] for act in user.get("slu", ()) if act["act"] == "inform")
        state = {slot: value for pairs in informed for slot, value in pairs}
        messages += [
            _message("user", user["transcript"], list(user.get("dialog_act", ())), state or None),
            _message("assistant", system["sent"], list(system.get("dialog_act", ()))),
        ]
    return Dialog(messages)
