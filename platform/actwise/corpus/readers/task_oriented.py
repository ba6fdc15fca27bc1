"""Corpora of a user and an assistant, in their publishers' layouts."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Mention, Message
from actwise.corpus.formats import Origin, reader


def annotated_message(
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
        messages.append(
            annotated_message(turn["speaker"], turn["utterance"], acts, state or None, mentions)
        )
    return Dialog(messages)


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
            annotated_message(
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
                annotated_message(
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
        messages.append(
            annotated_message(turn["speaker"], turn["text"], None, state or None, mentions)
        )
    return Dialog(messages)


@reader("kvret", keys="dialogue turn data utterance")
def kvret(record: Any, origin: Origin) -> Dialog:
    return Dialog(
        [
            annotated_message(speaker, text, None, {domain: slots} if slots else None)
            for speaker, text, domain, slots in kvret_turns(record)
        ]
    )


def kvret_turns(record: Any) -> Iterator[tuple[str, str, str, dict[str, str]]]:
    """The speaker, the text, the domain, and the slots so far."""
    domain, slots = record.get("scenario", {}).get("task", {}).get("intent", ""), dict[str, str]()
    for turn in record["dialogue"]:
        slots = slots | turn["data"].get("slots", {})
        yield turn["turn"], turn["data"]["utterance"], domain, slots


def camrest_state(user: Any) -> dict[str, str]:
    informed = (act["slots"] for act in user.get("slu", ()) if act["act"] == "inform")
    return {slot: value for pairs in informed for slot, value in pairs}


@reader("camrest", keys="dial usr transcript sent", mapping="camrest")
def camrest(record: Any, origin: Origin) -> Dialog:
    """Only ConvLab's copy has acts: the original's `slu` is the state so far."""
    messages = []
    for turn in record["dial"]:
        user, system = turn["usr"], turn["sys"]
        state = camrest_state(user)
        messages += [
            annotated_message(
                "user", user["transcript"], list(user.get("dialog_act", ())), state or None
            ),
            annotated_message("assistant", system["sent"], list(system.get("dialog_act", ()))),
        ]
    return Dialog(messages)
