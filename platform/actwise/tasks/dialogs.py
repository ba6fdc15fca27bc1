"""Task-oriented dialogs, as read from a corpus or as a model answers them."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from actwise.corpus.text.spelling import State, as_name, tidy
from actwise.shards.turn import ASSISTANT, USER


class Act(NamedTuple):
    domain: str
    """Empty in a task of one domain."""
    name: str
    slots: list[str]


@dataclass
class Exchange:
    """A user's turn, and the system's answer to it."""

    user: str
    reply: str = ""
    """Delexicalised: `[value_name] is in the [value_area]`."""
    state: State | None = None
    """None where it is not labelled."""
    acts: list[Act] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    """The acts in the corpus's own names, for the act head."""
    domains: list[str] = field(default_factory=list)
    """What the turn is about."""
    booking: str = "nores"
    """Or `success` or `fail`, where the system tried to book."""
    booked: list[str] = field(default_factory=list)
    """The domains with a booking so far."""
    said: tuple[str, str] = ("", "")
    """Both sides' words, as they were written."""

    @classmethod
    def of_frame(cls, frame: str) -> Exchange:
        """From a stored turn's frame. The user's words are a turn of their own there."""
        fields = json.loads(frame)
        return cls("", fields["template"], fields["state"], [Act(*act) for act in fields["plan"]])


class Goal(NamedTuple):
    constraints: dict[str, str]
    requests: list[str]


@dataclass
class TaskDialog:
    id: str
    exchanges: list[Exchange]
    split: str = "train"
    goal: dict[str, Goal] = field(default_factory=dict)
    is_model_labeled: bool = False
    """Whether its states came from `label`. They are trained on, and never scored against."""

    @property
    def is_labeled(self) -> bool:
        return all(exchange.state is not None for exchange in self.exchanges)


class Said(NamedTuple):
    side: int
    text: str
    learn: bool
    number: int
    acts: Sequence[str] = ()
    state: State | None = None


def exchanges_of(said: Sequence[Said]) -> dict[int, Exchange]:
    """By the number of each reply's last message.

    In a dialog with any state, a turn without one keeps the state of the turn before.
    Every exchange's reply is learnt, so a reply with weight 0 is left out.
    """
    kept = [m for m in said if m.side in (USER, ASSISTANT) and (m.learn or m.side != ASSISTANT)]
    state: State | None = {} if any(message.state is not None for message in kept) else None
    exchanges, user = {}, ""
    for side, group in itertools.groupby(kept, lambda message: message.side):
        run = list(group)
        text = " ".join(message.text for message in run)
        state = next((m.state for m in reversed(run) if m.state is not None), state)
        if side == ASSISTANT and user.strip():
            labels = list(dict.fromkeys(act for message in run for act in message.acts))
            acts = [Act("", as_name(label), []) for label in labels if as_name(label)]
            exchanges[run[-1].number] = Exchange(
                tidy(user), text, state, acts, labels, said=(user, text)
            )
        user = text
    return exchanges


def active_domains(states: list[State]) -> list[str]:
    """The domain of each turn, from how the state changed. It is empty before any change."""
    active, domains = "", []
    before: State = {}
    changed_before: list[str] = []
    for state in states:
        changed = [d for d, slots in state.items() if slots.items() - before.get(d, {}).items()]
        if changed and active not in changed:
            active = max(changed, key=lambda domain: len(state[domain]))
        elif not changed and len(changed_before) > 1:
            active = next((d for d in changed_before if d in state and d != active), active)
        domains.append(active)
        before, changed_before = state, changed
    return domains
