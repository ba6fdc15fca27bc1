"""Swaps slot values in training, so that a model learns to copy them and not to recall them."""

import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from actwise.batches.layouts import Example
from actwise.tasks.spans import Codec, Tokens

Value = tuple[int, ...]
Pools = Mapping[str, Mapping[str, Sequence[str]]]
"""domain → slot → the values that may take one another's place"""


def swap_values(
    example: Example, codec: Codec, pools: Pools, probability: float, rng: random.Random
) -> Example:
    """A value changes in every turn alike. One that a predicted state is the first to spell
    stays, since nothing could tell the model its replacement. So does the number of matches."""
    turns = [turn.tokens.tolist() for turn in example.turns]
    values: dict[Value, tuple[str, Sequence[str]]] = {}
    for turn, tokens in zip(example.turns, turns):
        state = codec.read_state(tuple(codec.split(tokens).state)) if turn.is_reply else {}
        for domain, slots in state.items():
            for slot, text in slots.items():
                if value := tuple(codec.text(f" {text}")):
                    values.setdefault(value, (text, pools.get(domain, {}).get(slot, ())))
    longest_first: dict[int, list[Value]] = {}
    for value in sorted(values, key=len, reverse=True):
        longest_first.setdefault(value[0], []).append(value)

    chosen: dict[Value, Sequence[int]] = {}
    changed = []
    for at, (turn, tokens) in enumerate(zip(example.turns, turns)):
        parts = list(_parts(tokens, longest_first))
        for value in (part for part in parts if part in values and part not in chosen):
            text, pool = values[value]
            swaps = at not in example.replies and text in pool and rng.random() < probability
            chosen[value] = codec.text(f" {rng.choice(pool)}") if swaps else value
        written = [token for part in parts for token in chosen.get(part, part)]
        changed.append(turn._replace(tokens=np.array(written, np.int64)))
    return example._replace(turns=changed)


def _parts(tokens: Tokens, values: Mapping[int, Sequence[Value]]) -> Iterator[Value]:
    """Whole values, and single tokens between them."""
    at = 0
    while at < len(tokens):
        found = (v for v in values.get(tokens[at], ()) if tuple(tokens[at : at + len(v)]) == v)
        yield (part := next(found, (tokens[at],)))
        at += len(part)
