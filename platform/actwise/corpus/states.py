"""Dialog states, and the frames that pre-training learns from: a state, a plan and a template."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Block, flags
from actwise.corpus.dialog import Malformed, Mention
from actwise.corpus.log import ReadLog
from actwise.corpus.speakers import ASSISTANT
from actwise.corpus.text.cleaning import masked
from actwise.corpus.text.spelling import (
    DONT_CARE,
    UNSPOKEN_VALUES,
    Delexicalizer,
    State,
    as_name,
    squash,
    tidy,
)
from actwise.corpus.turns import Turns


def parse_state(given: Any, mask_contacts: bool) -> State | None:
    """From JSON text, or from `slot=value; domain.slot=value`."""
    if not given:
        return None
    if given.lstrip().startswith("{"):
        given = msgspec.json.decode(given)
    else:
        pairs = [re.split("[=:]", pair, maxsplit=1) for pair in given.split(";") if pair.strip()]
        given = dict(pairs) if all(len(pair) == 2 for pair in pairs) else None
    if not isinstance(given, dict):
        raise Malformed('a state must look like {"area": "north"} or area=north; food=thai')
    state: State = {}
    for key, part in given.items():
        domain, _, slot = key.rpartition(".")
        domain, wanted = (key, part) if isinstance(part, dict) else (domain, {slot: part})
        for slot, value in wanted.items():
            if isinstance(value, dict | list):
                raise Malformed(f"the value of the slot {slot[:40]!r} is not text or a number")
            if text := _value("" if value is None else str(value), mask_contacts):
                state.setdefault(as_name(domain), {})[as_name(slot)] = text
    return {domain: dict(sorted(state[domain].items())) for domain in sorted(state)}


def frames(
    block: Block, turns: Turns, mask_contacts: bool, log: ReadLog
) -> Iterator[tuple[int, str]]:
    """The number and frame of each assistant's turn, in the dialogs that have states.

    A turn without a state keeps the one before. A state that cannot be parsed is only counted,
    since exports also use the name for a ticket's status.
    """
    is_given = flags(pc.not_equal(block.messages["state"], "").fill_null(False))
    if not is_given.any():
        return
    has_state = np.bincount(block.owners[is_given], minlength=len(block.sizes))
    wanted = np.flatnonzero(has_state[block.owners])
    messages = block.messages.select(["state", "acts", "mentions"]).take(wanted).to_pylist()
    numbered = zip(turns.of_message[wanted].tolist(), messages)
    for _, dialog in itertools.groupby(numbered, lambda pair: turns.owners[pair[0]]):
        found, state = [], None
        for turn, pairs in itertools.groupby(dialog, lambda pair: pair[0]):
            mentions = []
            for _, message in pairs:
                try:
                    given = parse_state(message["state"], mask_contacts)
                    state = state if given is None else given
                except ValueError:
                    log.messages["with_unreadable_state"] += 1
                mentions += _mentions(message)
            if turns.speaker[turn] == ASSISTANT:
                found.append((turn, state or {}, mentions))
        if state is not None:
            for turn, state_so_far, mentions in found:
                yield turn, _frame(turns.text[turn].as_py(), state_so_far, mentions)


def _mentions(message: dict[str, Any]) -> list[Mention]:
    if message["mentions"]:
        return msgspec.json.decode(message["mentions"], type=list[Mention])
    return [Mention(act) for act in message["acts"] or () if act]


def _frame(text: str, state: State, mentions: list[Mention]) -> str:
    plan: dict[str, dict[str, None]] = {}
    for act, slot, _ in (mention for mention in mentions if mention.act):
        plan.setdefault(as_name(act), {}).update({as_name(slot): None} if slot else {})
    values = {value: slot for slots in state.values() for slot, value in slots.items()}
    values |= {tidy(value): as_name(slot) for _, slot, value in mentions if as_name(slot)}
    delexicalize = Delexicalizer(
        {v: slot for v, slot in values.items() if v not in UNSPOKEN_VALUES}
    )
    acts = [("", act, list(slots)) for act, slots in plan.items()]
    frame = {"state": state, "plan": acts, "template": delexicalize(text)}
    return msgspec.json.encode(frame).decode()


@functools.lru_cache(maxsize=1 << 16)
def _value(text: str, mask_contacts: bool) -> str:
    text = tidy(str(masked(pa.array([text]))[0]) if mask_contacts else text)
    return DONT_CARE if squash(text) == DONT_CARE else text
