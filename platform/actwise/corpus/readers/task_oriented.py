"""Corpora of a user and an assistant, in their publishers' layouts."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Message
from actwise.corpus.formats import Origin, reader


def _role(speaker: str) -> str:
    """In these corpora 'system' is the assistant, not a prompt."""
    return "assistant" if speaker.lower() == "system" else speaker


@reader("sgd", keys="turns speaker utterance frames", mapping="sgd")
def sgd(record: Any, origin: Origin) -> Dialog:
    return Dialog(
        [
            Message(
                _role(turn["speaker"]),
                turn["utterance"],
                [action["act"] for frame in turn["frames"] for action in frame["actions"]],
            )
            for turn in record["turns"]
        ]
    )


@reader("multiwoz22", keys="turns speaker utterance frames turn_id", mapping="multiwoz")
def multiwoz22(record: Any, origin: Origin) -> Dialog:
    labels = origin.beside(_by_dialog, "dialog_acts.json", "../dialog_acts.json") or {}
    acts = msgspec.json.decode(labels.get(_multiwoz_id(record["dialogue_id"]), b"{}"))
    return Dialog(
        [
            Message(
                _role(turn["speaker"]),
                turn["utterance"],
                list(acts.get(turn["turn_id"], {}).get("dialog_act", ())),
            )
            for turn in record["turns"]
        ]
    )


@reader("multiwoz", keys="log text metadata", keyed=True, mapping="multiwoz")
def multiwoz(record: Any, origin: Origin) -> Dialog:
    """Versions 2.0 and 2.1. The log has no speakers: by definition the user's turns are even."""
    name = _multiwoz_id(origin.key)
    labels = origin.beside(_by_dialog, "dialogue_acts.json", "system_acts.json") or {}
    system_acts = msgspec.json.decode(labels.get(name, b"{}"))
    messages = []
    for at, turn in enumerate(record["log"]):
        acts = turn.get("dialog_act", system_acts.get(str(at // 2 + 1)) if at % 2 else None)
        names = list(acts) if isinstance(acts, dict) else None  # Else it is "No Annotation".
        messages.append(Message("assistant" if at % 2 else "user", turn["text"], names))
    for split in ("test", "val"):
        lists = (f"{split}ListFile{ending}" for ending in ("", ".txt", ".json"))
        if name in (origin.beside(_ids, *lists) or ()):
            return Dialog(messages, split)
    return Dialog(messages)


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
    messages = [
        Message(
            f"peer {turn['speaker']}" if corpus == "dailydialog" else _role(turn["speaker"]),
            turn["utterance"],
            [
                _domain_and_act(act) if corpus == "multiwoz" else act["intent"]
                for acts in turn.get("dialogue_acts", {}).values()
                for act in acts
                if corpus != "tm"  # Taskmaster has no act labels: these only carry slot spans.
            ],
        )
        for turn in record["turns"]
    ]
    return Dialog(messages, record["data_split"], mapping=corpus)


def _domain_and_act(act: dict[str, str]) -> str:
    """CrossWOZ writes a greeting as the intent `General` in the domain `greet`."""
    if act["intent"].lower() == "general":
        return f"general-{act['domain']}"
    return f"{act['domain']}-{act['intent']}"


@reader("simjoint", keys="turns user_utterance", mapping="simjoint")
def simjoint(record: Any, origin: Origin) -> Dialog:
    return Dialog(
        [
            Message(
                _role(side),
                turn[f"{side}_utterance"]["text"],
                [act["type"] for act in turn.get(f"{side}_acts", ())],
            )
            for turn in record["turns"]
            for side in ("system", "user")
            if f"{side}_utterance" in turn
        ]
    )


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
    return Dialog([Message(turn["speaker"], turn["text"]) for turn in record["utterances"]])


@reader("kvret", keys="dialogue turn data utterance")
def kvret(record: Any, origin: Origin) -> Dialog:
    return Dialog([Message(turn["turn"], turn["data"]["utterance"]) for turn in record["dialogue"]])


@reader("camrest", keys="dial usr transcript sent", mapping="camrest")
def camrest(record: Any, origin: Origin) -> Dialog:
    """Only ConvLab's copy has acts: the original's `slu` is the state so far."""
    return Dialog(
        [
            Message(speaker, turn[side][text], list(turn[side].get("dialog_act", ())))
            for turn in record["dial"]
            for speaker, side, text in (("user", "usr", "transcript"), ("assistant", "sys", "sent"))
        ]
    )
