"""MultiWOZ 2.0, 2.1 and 2.2 (Budzianowski et al. 2018)."""

from collections.abc import Sequence
from typing import Any

from actwise.corpus.readers.multiwoz import dialog_id
from actwise.corpus.readers.multiwoz_names import state_of
from actwise.corpus.text.spelling import State
from actwise.tasks import match
from actwise.tasks.base import Rollout, Task, TaskFiles, replies_of
from actwise.tasks.dialogs import TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.multiwoz import goals, legacy, reading, standard
from actwise.tasks.options import TaskOptions


class MultiWoz(Task):
    has_two_scorers = True

    def read(self, files: TaskFiles, options: TaskOptions) -> tuple[list[TaskDialog], Domain]:
        return reading.read([*files.entities, *files.data], files.known)

    def metrics(self, domain: Domain, rollouts: Sequence[Rollout], scorer: str) -> dict[str, Any]:
        rules = (legacy.Legacy if scorer == "legacy" else standard.Standard)(domain)
        judged = [
            dict.fromkeys(dialog.goal, (False, False)) if is_missing else rules.judge(dialog, turns)
            for dialog, turns, is_missing in rollouts
        ]
        rates = goals.rates(judged)
        bleu = (match.bleu if scorer == "legacy" else standard.bleu)(*replies_of(rollouts))
        return {"combined": (rates["inform"] + rates["success"]) / 2 + bleu, **rates, "bleu": bleu}

    def is_same_state(self, domain: Domain, found: State, gold: State, scorer: str) -> bool:
        return found == gold if scorer == "legacy" else standard.same_state(found, gold)

    def dialog_id(self, name: str) -> str:
        return dialog_id(name)

    def predicted_state(self, domain: Domain, given: State) -> State:
        state = state_of((name, *pair) for name, slots in given.items() for pair in slots.items())
        return {name: state[name] for name in map(str.lower, given) if name in state}
