"""Stanford's In-Car Assistant (Eric et al. 2017), from the publisher's zip file."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from actwise.corpus.files import File
from actwise.corpus.text.spelling import Delexicalizer, tidy
from actwise.errors import UserError
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.files import document, named, reading

_SLOTS = {
    "weather": ["date", "location", "weather_attribute"],
    "navigate": ["poi_type", "distance"],
    "schedule": ["event", "date", "time", "agenda", "party", "room"],
}
_PATTERNS = {
    r"\b\d\d?(:\d\d)? ?[ap]m\b": "time",
    r"\b\d+ ?miles?\b": "distance",
    r"\b\d+ ?(f|degrees( fahrenheit)?)\b|\b\d+0\b": "temperature",
}


def read(files: Sequence[File]) -> tuple[list[TaskDialog], Domain]:
    listing, parts = named(files, r"kvret_entities\.json"), named(files, r"kvret_\w+_public\.json")
    if not (listing and parts):
        raise UserError(
            "--task kvret needs kvret_entities.json and kvret_train_public.json, which are in "
            "kvret_dataset_public.zip."
        )
    with reading(listing[0], "its entities", "In-Car's list of entities"):
        values = dict(_values(document(listing[0])))
    delexicalize, dialogs = Delexicalizer(values, _PATTERNS), []
    for file in parts:
        split = ("train", "valid", "test")[file.split]
        for at, record in enumerate(document(file, list), start=1):
            with reading(file, f"dialog {at}", "In-Car"):
                if exchanges := list(_exchanges(record, delexicalize)):
                    dialogs.append(TaskDialog(record["scenario"]["uuid"], exchanges, split))
    return dialogs, Domain("kvret", _SLOTS, values=values)


def _values(entities: dict[str, list[Any]]) -> Iterator[tuple[str, str]]:
    for kind, listed in entities.items():
        for value in listed:
            if isinstance(value, dict):
                yield from ((tidy(value[slot]), slot) for slot in ("address", "poi"))
            elif isinstance(value, str):
                yield tidy(value), "date" if kind == "weekly_time" else kind


def _exchanges(record: Any, delexicalize: Delexicalizer) -> Iterator[Exchange]:
    """A speaker's run of turns is one turn. A driver's last words, unanswered, are left out."""
    domain, user = record["scenario"]["task"]["intent"], ""
    wanted: dict[str, str] = {}
    for speaker, run in itertools.groupby(record["dialogue"], lambda turn: turn["turn"]):
        turns = [turn["data"] for turn in run]
        text = " ".join(turn["utterance"] for turn in turns)
        if speaker == "driver":
            user = text
        elif user.strip():
            for turn in turns:
                wanted |= {slot: _value(value) for slot, value in turn["slots"].items()}
            slots = {slot: wanted[slot] for slot in _SLOTS[domain] if wanted.get(slot)}
            state = {domain: slots} if slots else {}
            yield Exchange(
                tidy(user), delexicalize(text), state, domains=[domain], said=(user, text)
            )


def _value(text: str) -> str:
    return re.sub(r"(?<=\d) (?=[ap]m\b)", "", tidy(text).strip(".,?! "))
