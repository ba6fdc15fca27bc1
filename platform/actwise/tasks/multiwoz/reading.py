"""MultiWOZ's dialogs, goals and entities, from the publishers' files."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Raw, json

from actwise.corpus.io.files import File
from actwise.corpus.readers.multiwoz import dialog_id, listed_ids, utterances
from actwise.corpus.readers.multiwoz_names import SLOTS, slot_name, slot_value, state_of
from actwise.corpus.text.spelling import Delexicalizer
from actwise.errors import UserError
from actwise.tasks.dialogs import Goal, TaskDialog
from actwise.tasks.domain import Domain, Entity, values_of
from actwise.tasks.files import content, document, named, reading
from actwise.tasks.multiwoz.turns import Annotated, exchanges, located

_BUCKETS = {
    "restaurant": [1, 2, 4],
    "hotel": [1, 2, 4],
    "attraction": [1, 2, 4],
    "train": [1, 6, 11],
}
_REQUESTS = ("phone", "address", "postcode", "reference", "id")
_PLACEHOLDERS = {
    **{column: column for column in ("name", "address", "food", "area", "type", "day")},
    "pricerange": "price",
    "destination": "destination",
}
_PATTERNS = {
    r"\b0\d{4} ?\d{3} ?\d{3}\b": "phone",
    r"\b(cb|pe)\d{1,2} ?\d[a-z]{2}\b": "postcode",
    r"\btr\d{4}\b": "id",
    r"\b\d+(\.\d+)? ?(pounds?|gbp)\b": "price",
    r"\b\d(?=[ -]stars?\b)": "stars",
    r"\b(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{8}\b": "reference",
    r"\b\d\d?:\d\d\b": "time",
}
_NOT_DIALOGS = r".*(_db|acts|ontology|schema|descriptions|value_set|listfile|readme).*|mapping.pair"


def read(
    files: Sequence[File], known: Mapping[str, Any] | None = None
) -> tuple[list[TaskDialog], Domain]:
    """Where 2.2 and an earlier version are both given, the earlier one gives only the goals."""
    domain = Domain(**known) if known else _domain(files)
    delexicalize = Delexicalizer(domain.values, _PATTERNS)
    acts = {
        dialog_id(name): turns
        for file in named(files, r"(dialog|dialogue|system)_acts\.json")
        for name, turns in document(file, dict[str, Raw]).items()
    }
    splits = {
        name: split
        for split, listed in (("valid", "val"), ("test", "test"))
        for file in named(files, rf"{listed}ListFile(\.\w+)?")
        for name in listed_ids(content(file))
    }
    found: dict[str, TaskDialog] = {}
    for file, name, record in sorted(_records(files), key=lambda entry: "turns" in entry[2]):
        with reading(file, f"dialog {name}", "MultiWOZ"):
            labels = json.decode(acts.get(name, b"{}"))
            is_22 = "turns" in record
            if name in found and not is_22:
                raise UserError(f"{file.name} repeats the dialog {name}. Give one version of it.")
            turns = list(_turns(record, labels))
            goal = found[name].goal if name in found else _goal(record, turns)
            split = splits.get(name, ("train", "valid", "test")[file.split])
            found[name] = TaskDialog(name, exchanges(turns, delexicalize), split, goal)
    if not found:
        raise UserError("--task multiwoz needs MultiWOZ's data.json, or 2.2's dialogues_*.json.")
    return [dialog for dialog in found.values() if dialog.exchanges], domain


def _records(files: Sequence[File]) -> Iterator[tuple[File, str, Any]]:
    others = named(files, _NOT_DIALOGS)
    for file in named(files, r".*\.json"):
        if file not in others:
            whole = document(file, list[dict[str, Any]] | dict[str, dict[str, Any]])
            if isinstance(whole, list):
                whole = {str(r.get("dialogue_id", at)): r for at, r in enumerate(whole, start=1)}
            yield from ((file, dialog_id(name), record) for name, record in whole.items())


def _turns(record: Any, labels: Any) -> Iterator[Annotated]:
    said, is_22 = list(utterances(record, labels)), "turns" in record
    for user, system in zip(said[::2], said[1::2]):
        state = (user if is_22 else system).state or {}
        spans = [span[1:] for span in system.spans] if is_22 else located(system.text, system.spans)
        yield Annotated(user.text, system.text, state, system.acts, list(spans), system.booked)


def _goal(record: Any, turns: Sequence[Annotated]) -> dict[str, Goal]:
    """2.2 has no goals, so there the last state and the user's requests stand in for them."""
    if "goal" in record:
        parts = {domain: record["goal"][domain] for domain in SLOTS if record["goal"].get(domain)}
    else:
        asked = {
            slot
            for turn in record["turns"][::2]
            for frame in turn["frames"]
            for slot in frame["state"]["requested_slots"]
        }
        parts = {
            domain: {"info": slots, "reqt": [s for s in sorted(asked) if s.startswith(domain)]}
            | ({"book": True} if "people" in slots else {})
            for domain, slots in (turns[-1].state if turns else {}).items()
        }
    goals = {}
    for domain, part in parts.items():
        wanted = state_of((domain, s, v) for s, v in part.get("info", {}).items()).get(domain, {})
        known = ("id",) if domain == "train" else _REQUESTS
        requests = [slot for slot in map(slot_name, part.get("reqt", ())) if slot in known]
        goals[domain] = Goal(wanted, requests + ["reference"] * ("book" in part))
    return goals


def _domain(files: Sequence[File]) -> Domain:
    entities: dict[str, list[Entity]] = {}
    for domain in _BUCKETS:
        if not (found := named(files, rf"{domain}_db\.json")):
            raise UserError(f"--task multiwoz needs {domain}_db.json. Give its folder with --db.")
        with reading(found[0], "its entities", "a MultiWOZ database"):
            entities[domain] = [
                {
                    slot_name(column): value
                    if value == "?"
                    else slot_value(slot_name(column), value)
                    for column, value in row.items()
                    if isinstance(value, str) and column not in ("introduction", "signature")
                }
                for row in document(found[0])
            ]
    values = values_of([entity for some in entities.values() for entity in some], _PLACEHOLDERS)
    return Domain("multiwoz", SLOTS, entities, _BUCKETS, ["leave"], ["arrive"], values)
