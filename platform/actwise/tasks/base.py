"""The interface of a task, and the tasks by name: built in, or from other packages."""

import importlib.metadata
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from actwise.corpus.text.spelling import State, as_name
from actwise.errors import UserError
from actwise.tasks import match
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain

if TYPE_CHECKING:
    from actwise.corpus.io.files import File
    from actwise.tasks.options import TaskOptions

PLUGINS = "actwise.tasks"
_BUILT_IN = {"multiwoz": "MultiWoz", "kvret": "InCar", "camrest": "CamRest", "own": "Own"}


class TaskFiles(NamedTuple):
    data: Sequence[File]
    entities: Sequence[File]
    """Those of --db."""
    known: Mapping[str, Any] | None
    """A trained model's domain, where --db is left out."""


class Rollout(NamedTuple):
    dialog: TaskDialog
    answers: list[Exchange]
    """The system's: one for each of the dialog's exchanges."""
    is_missing: bool


class Task(ABC):
    """By default it is scored by Match, SuccF1 and BLEU."""

    has_two_scorers = False
    """Whether it reads --scorer."""

    @abstractmethod
    def read(self, files: TaskFiles, options: TaskOptions) -> tuple[list[TaskDialog], Domain]: ...

    def metrics(self, domain: Domain, rollouts: Sequence[Rollout], scorer: str) -> dict[str, Any]:
        """On a scale of 0 to 100. `combined` chooses a run's model."""
        for turn in (turn for rollout in rollouts for turn in rollout.answers):
            turn.reply = domain.delexicalize(turn.reply)
        pairs = [(answers, dialog.exchanges) for dialog, answers, _ in rollouts]
        matched, success_f1 = match.match(domain, pairs), match.success_f1(pairs)
        bleu = match.bleu(*replies_of(rollouts), "<sos_r> {} <eos_r>")
        combined = (matched + (matched if success_f1 is None else success_f1)) / 2 + bleu
        return {"combined": combined, "match": matched, "success_f1": success_f1, "bleu": bleu}

    def is_same_state(self, domain: Domain, found: State, gold: State, scorer: str) -> bool:
        return match.known(domain, found) == match.known(domain, gold)

    def dialog_id(self, name: str) -> str:
        """From a file of predictions."""
        return name

    def predicted_state(self, domain: Domain, given: State) -> State:
        """From a file of predictions."""
        return {
            as_name(name): {as_name(slot): domain.spelt(value) for slot, value in slots.items()}
            for name, slots in given.items()
        }


def replies_of(rollouts: Sequence[Rollout]) -> tuple[list[str], list[str]]:
    """The system's, and the true ones."""
    replies = [turn.reply for rollout in rollouts for turn in rollout.answers]
    return replies, [turn.reply for rollout in rollouts for turn in rollout.dialog.exchanges]


def task_of(name: str) -> Task:
    if name in _BUILT_IN:
        return cast(Task, pkgutil.resolve_name(f"actwise.tasks.{name}:{_BUILT_IN[name]}")())
    plugins = importlib.metadata.entry_points(group=PLUGINS)
    if name not in plugins.names:
        known = ", ".join([*_BUILT_IN, *plugins.names])
        raise UserError(f"--task cannot be {name!r}. The tasks are {known}.")
    return cast(Task, plugins[name].load()())
