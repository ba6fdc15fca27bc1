"""A task's figures for a system's turns, on a scale of 0 to 100."""

from __future__ import annotations

import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from actwise.corpus.text.spelling import words
from actwise.errors import UserError
from actwise.tasks.dialogs import Exchange, TaskDialog, active_domains
from actwise.tasks.domain import Domain
from actwise.tasks.options import TaskOptions
from actwise.tasks.scorers import goals, legacy, match, standard

Predictions = Mapping[str, Sequence[Exchange]]
"""By dialog id. A turn's `domains` may be left empty, to be estimated from the states."""


def figures(
    domain: Domain, dialogs: Sequence[TaskDialog], predictions: Predictions, options: TaskOptions
) -> dict[str, Any]:
    """A missing turn counts as an empty reply, and a missing dialog as a failed one."""
    if not dialogs:
        raise UserError("--data has no dialog with states in this split. Choose another --split.")
    systems = [_completed(predictions.get(d.id, []), d, options) for d in dialogs]
    turns = [turn for system in systems for turn in system]
    gold = [exchange for dialog in dialogs for exchange in dialog.exchanges]
    replies, references = ([turn.reply for turn in some] for some in (turns, gold))
    states = [(turn.state or {}, true.state or {}) for turn, true in zip(turns, gold)]
    if domain.task == "multiwoz":
        is_legacy = options.scorer == "legacy"
        rules = (legacy.Legacy if is_legacy else standard.Standard)(domain)
        found: dict[str, Any] = goals.rates(
            [
                rules.judge(dialog, system)
                if dialog.id in predictions
                else dict.fromkeys(dialog.goal, (False, False))
                for dialog, system in zip(dialogs, systems)
            ]
        )
        found["bleu"] = (legacy if is_legacy else standard).bleu(replies, references)
        right = [a == b if is_legacy else standard.same_state(a, b) for a, b in states]
        halves = found["inform"], found["success"]
    else:
        for turn in turns:
            turn.reply = domain.delexicalize(turn.reply)
        pairs = [(system, dialog.exchanges) for system, dialog in zip(systems, dialogs)]
        matched, success_f1 = match.match(domain, pairs), match.success_f1(pairs)
        halves = matched, matched if success_f1 is None else success_f1
        bleu = legacy.bleu([turn.reply for turn in turns], references, "<sos_r> {} <eos_r>")
        found = {"match": matched, "success_f1": success_f1, "bleu": bleu}
        right = [match.known(domain, a) == match.known(domain, b) for a, b in states]
    return {
        "combined": sum(halves) / 2 + found["bleu"],
        **found,
        "joint_goal_accuracy": None if options.gold.state else 100 * statistics.mean(right),
        "reply_length": statistics.mean(len(words(reply)) for reply in replies),
    }


def report(
    domain: Domain, dialogs: Sequence[TaskDialog], predictions: Predictions, options: TaskOptions
) -> dict[str, Any]:
    """The figures, and all that must be known to read them."""
    gaps = {d.id: len(d.exchanges) - len(predictions[d.id]) for d in dialogs if d.id in predictions}
    return figures(domain, dialogs, predictions, options) | {
        "task": domain.task,
        "scorer": options.scorer if domain.task == "multiwoz" else "match",
        "gold": options.gold.on(),
        "dialogs": len(dialogs),
        "missing_dialogs": [dialog.id for dialog in dialogs if dialog.id not in predictions],
        "missing_turns": {name: gap for name, gap in gaps.items() if gap > 0},
        "extra_turns": {name: -gap for name, gap in gaps.items() if gap < 0},
        "unknown_dialogs": sorted(predictions.keys() - gaps.keys()),
    }


def _completed(
    turns: Sequence[Exchange], dialog: TaskDialog, options: TaskOptions
) -> list[Exchange]:
    silence = Exchange("", state=turns[-1].state if turns else {})
    padded = [*turns, *[silence] * len(dialog.exchanges)]
    done = [
        dataclasses.replace(turn, state=gold.state if options.gold.state else turn.state)
        for turn, gold in zip(padded, dialog.exchanges)
    ]
    estimated = active_domains([turn.state or {} for turn in done])
    is_given = any(turn.domains for turn in turns)
    for turn, gold, estimate in zip(done, dialog.exchanges, estimated):
        own = turn.domains if is_given else [estimate]
        turn.domains = gold.domains if options.gold.domain else own
    return done
