"""Stanford's In-Car Assistant (Eric et al. 2017), from the publisher's zip file."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from actwise.corpus.io.files import File as File
from actwise.corpus.readers.task_oriented import kvret_turns
from actwise.corpus.text.spelling import Delexicalizer, tidy
from actwise.errors import UserError
from actwise.shards.turn import ASSISTANT, USER
from actwise.tasks.base import Task, TaskFiles
from actwise.tasks.dialogs import Exchange, Said, TaskDialog, exchanges_of
from actwise.tasks.domain import Domain
from actwise.tasks.files import document, named, reading
from actwise.tasks.options import TaskOptions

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


class InCar(Task):
    def read(self, files: TaskFiles, options: TaskOptions) -> tuple[list[TaskDialog], Domain]:
        found = [*files.entities, *files.data]
        listing = named(found, r"kvret_entities\.json")
        parts = named(found, r"kvret_\w+_public\.json")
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
    said = [
        Said(USER if speaker == "driver" else ASSISTANT, text, True, number, state={domain: slots})
        for number, (speaker, text, domain, slots) in enumerate(kvret_turns(record))
    ]
    for exchange in exchanges_of(said).values():
        ((domain, wanted),) = (exchange.state or {}).items()
        slots = {slot: value for slot in _SLOTS[domain] if (value := _value(wanted.get(slot, "")))}
        state = {domain: slots} if slots else {}
        yield replace(exchange, reply=delexicalize(exchange.reply), state=state, domains=[domain])


def _value(text: str) -> str:
    return re.sub(r"(?<=\d) (?=[ap]m\b)", "", tidy(text).strip(".,?! "))
