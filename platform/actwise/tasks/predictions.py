"""Predictions in the MultiWOZ leaderboard's format: dialog id → its system turns."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from actwise.corpus.text.spelling import State
from actwise.errors import UserError
from actwise.storage import Location
from actwise.tasks import files
from actwise.tasks.base import task_of
from actwise.tasks.corpus import TaskCorpus
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import Domain
from actwise.tasks.options import TaskOptions
from actwise.tasks.scoring import Predictions, report


class _Turn(msgspec.Struct, omit_defaults=True):
    response: str
    state: dict[str, dict[str, str | int]] | None = None
    active_domains: list[str] | None = None


def score(
    source: str, data: Sequence[str], split: str, options: TaskOptions, say: Callable[[str], None]
) -> dict[str, Any]:
    corpus = TaskCorpus.read(data, options, say)
    given = read(source, corpus.domain, needs_states=not options.gold.state)
    if split == "valid" and not corpus.part(split):
        corpus.hold_out()
    dialogs = corpus.part(split)
    if dialogs and not any(dialog.id in given for dialog in dialogs):
        raise UserError(
            f"{source} has none of the {split} dialogs, such as {dialogs[0].id}. Check --split."
        )
    return report(corpus.domain, dialogs, given, options) | {"split": split, "notes": []}


def read(source: str, domain: Domain, needs_states: bool) -> Predictions:
    with files.opened([source]) as found:
        if len(found) > 1:
            raise UserError(f"{source} holds {len(found)} files. Give one file of predictions.")
        records = files.document(found[0], dict[str, msgspec.Raw])
    task, dialogs = task_of(domain.task), {}
    for name, record in records.items():
        try:
            turns = msgspec.json.decode(record, type=list[_Turn])
        except ValueError as error:
            raise UserError(f"{source}, dialog {name}: {error}.") from None
        if needs_states and any(turn.state is None for turn in turns):
            raise UserError(
                f"{source}, dialog {name}: a turn has no `state`. To score the policy alone, on "
                "the true states, add --gold.state."
            )
        dialogs[task.dialog_id(name)] = turns
    names_domains = all(t.active_domains is not None for some in dialogs.values() for t in some)
    return {
        name: [
            Exchange(
                "",
                turn.response,
                task.predicted_state(domain, _as_text(turn)),
                domains=[d.lower() for d in turn.active_domains or () if names_domains],
            )
            for turn in turns
        ]
        for name, turns in dialogs.items()
    }


def write(predictions: Predictions, file: Location) -> None:
    records = {
        name: [{"response": turn.reply, "state": turn.state} for turn in turns]
        for name, turns in predictions.items()
    }
    file.write_json(records)


def _as_text(turn: _Turn) -> State:
    given = (turn.state or {}).items()
    return {name: {slot: str(value) for slot, value in slots.items()} for name, slots in given}
