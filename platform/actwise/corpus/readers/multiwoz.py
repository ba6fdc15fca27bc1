"""MultiWOZ 2.0, 2.1 and 2.2, for pre-training and for the task alike."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec

from actwise.corpus.dialog import Dialog, Mention
from actwise.corpus.formats import Origin, reader
from actwise.corpus.readers.multiwoz_names import slot_name, state_of
from actwise.corpus.readers.task_oriented import annotated_message
from actwise.corpus.text.spelling import State


class Utterance(NamedTuple):
    speaker: str
    text: str
    acts: dict[str, list[Any]]
    state: State | None
    spans: list[Any]
    booked: list[str] | None = None
    """The domains with a booking so far. None where only the acts tell."""


def utterances(record: Any, labels: Any) -> Iterator[Utterance]:
    """`labels` are the dialog's entry in the file of acts."""
    for turn in record.get("turns", ()):  # Version 2.2, whose states are on the user's turns.
        label = labels.get(turn.get("turn_id"), {})
        state = state_of(
            (frame["service"], slot, values[0])
            for frame in turn["frames"]
            for slot, values in frame.get("state", {}).get("slot_values", {}).items()
        )
        acts, spans = label.get("dialog_act", {}), label.get("span_info", [])
        yield Utterance(turn["speaker"], turn["utterance"], acts, state or None, spans)
    for at, turn in enumerate([] if "turns" in record else record["log"]):  # The user is first.
        acts = turn.get("dialog_act", labels.get(str(at // 2 + 1)) if at % 2 else None)
        metadata = turn.get("metadata") or {}
        yield Utterance(
            "assistant" if at % 2 else "user",
            turn["text"],
            acts if isinstance(acts, dict) else {},  # Or it is "No Annotation".
            _state(metadata) if metadata else None,
            turn.get("span_info", []),
            [domain for domain, parts in metadata.items() if parts.get("book", {}).get("booked")],
        )


def dialog_id(name: str) -> str:
    return name.lower().removesuffix(".json")


def acts_by_dialog(content: bytes) -> dict[str, msgspec.Raw]:
    labels = msgspec.json.decode(content, type=dict[str, msgspec.Raw])
    return {dialog_id(name): acts for name, acts in labels.items()}


def listed_ids(content: bytes) -> set[str]:
    return set(map(dialog_id, content.decode().split()))


@reader("multiwoz22", keys="turns speaker utterance frames turn_id", mapping="multiwoz")
def multiwoz22(record: Any, origin: Origin) -> Dialog:
    labels = origin.beside(acts_by_dialog, "dialog_acts.json", "../dialog_acts.json") or {}
    return _dialog(record, labels.get(dialog_id(record["dialogue_id"])))


@reader("multiwoz", keys="log text metadata", keyed=True, mapping="multiwoz")
def multiwoz(record: Any, origin: Origin) -> Dialog:
    labels = origin.beside(acts_by_dialog, "dialogue_acts.json", "system_acts.json") or {}
    dialog = _dialog(record, labels.get(name := dialog_id(origin.key)))
    for split in ("val", "test"):
        lists = (f"{split}ListFile{ending}" for ending in ("", ".txt", ".json"))
        if name in (origin.beside(listed_ids, *lists) or ()):
            dialog.split = split
    return dialog


def _dialog(record: Any, labels: msgspec.Raw | None) -> Dialog:
    return Dialog(
        [
            annotated_message(speaker, text, list(acts), state, _mentions(acts))
            for speaker, text, acts, state, *_ in utterances(
                record, msgspec.json.decode(labels or b"{}")
            )
        ]
    )


def _state(metadata: Any) -> State:
    return state_of(
        (domain, slot, value)
        for domain, parts in metadata.items()
        for part in parts.values()
        for slot, value in part.items()
        if value and isinstance(value, str)
    )


def _mentions(acts: dict[str, list[Any]]) -> Iterator[Mention]:
    for name, pairs in acts.items():
        for slot, value in pairs or [("none", "")]:
            slot = slot_name(slot)
            yield Mention(name.rpartition("-")[2], "" if slot == "none" else slot, str(value))
