"""CamRest676 (Wen et al. 2016), from the publisher's zip file."""

from collections.abc import Sequence
from typing import Any

from actwise.corpus.io.files import File
from actwise.corpus.readers.task_oriented import camrest_state
from actwise.corpus.text.spelling import Delexicalizer, tidy
from actwise.errors import UserError
from actwise.tasks.base import Task, TaskFiles
from actwise.tasks.dialogs import Act, Exchange, TaskDialog
from actwise.tasks.domain import Domain, values_of
from actwise.tasks.files import document, named, reading
from actwise.tasks.options import TaskOptions

_DOMAIN, _SLOTS = "restaurant", ["food", "pricerange", "area"]
_COLUMNS = ["name", "address", "phone", "postcode", *_SLOTS]
_PATTERNS = {
    r"\b0\d{4}[ -]?\d{3}[ -]?\d{3}\b": "phone",
    r"\b[cp]\.? ?[be]\.? ?\d\d?[,.]? ?\d ?[a-z]\.? ?[a-z]\b": "postcode",
}
_SPELLINGS = {"center": "area", "moderately": "pricerange"}


class CamRest(Task):
    def read(self, files: TaskFiles, options: TaskOptions) -> tuple[list[TaskDialog], Domain]:
        """The dialogs are split 3:1:1 in the order of the file."""
        found = [*files.entities, *files.data]
        data, table, ontology = (_one(found, name) for name in ("676", "DB", "OTGY"))
        with reading(table, "its entities", "CamRest's database"):
            entities = [{c: row[c] for c in _COLUMNS if c in row} for row in document(table)]
        with reading(ontology, "its slots", "CamRest's ontology"):
            listed = {
                v: s for s, values in document(ontology)["informable"].items() for v in values
            }
        values = listed | values_of(entities, dict(zip(_COLUMNS, _COLUMNS))) | _SPELLINGS
        domain = Domain("camrest", {_DOMAIN: _SLOTS}, {_DOMAIN: entities}, {_DOMAIN: [1, 2, 3, 4]})
        domain.values = values
        delexicalize = Delexicalizer(values, _PATTERNS)
        records, dialogs = document(data, list), []
        for at, record in enumerate(records):
            split = ("train", "valid", "test")[sum(at >= len(records) * n // 5 for n in (3, 4))]
            with reading(data, f"dialog {at + 1}", "CamRest676"):
                exchanges = [_exchange(turn, delexicalize) for turn in record["dial"]]
                dialogs.append(TaskDialog(str(record["dialogue_id"]), exchanges, split))
        return dialogs, domain


def _exchange(turn: Any, delexicalize: Delexicalizer) -> Exchange:
    said = turn["usr"]["transcript"], turn["sys"]["sent"]
    pairs = [(act["act"], *pair) for act in turn["usr"]["slu"] for pair in act["slots"]]
    wanted = camrest_state(turn["usr"])
    slots = {slot: tidy(wanted[slot]) for slot in _SLOTS if slot in wanted}
    asked = {
        "inform": [value for act, _, value in pairs if act == "request"],
        "request": turn["sys"]["DA"],
    }
    acts = [
        Act("", name, known)
        for name, listed in asked.items()
        if (known := [slot for slot in _COLUMNS if slot in listed])
    ]
    state = {_DOMAIN: slots} if slots else {}
    return Exchange(tidy(said[0]), delexicalize(said[1]), state, acts, domains=[_DOMAIN], said=said)


def _one(files: Sequence[File], part: str) -> File:
    if not (found := named(files, rf"CamRest{part}\.json")):
        raise UserError(f"--task camrest needs CamRest{part}.json, which is in CamRest676.zip.")
    return found[0]
