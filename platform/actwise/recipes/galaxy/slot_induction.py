"""Stand-in states for dialogs that have none, so that a model still learns to copy values.

A value is a run of words that assistants tend to repeat after their users. Its slot is the cluster
of its first word's vector.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.model.frozen import Frozen
from actwise.shards.turn import Ints, Turn
from actwise.tasks.spans import INDUCED_SLOTS

NO_SLOT = -1
_LEAST_ECHO = 0.3
"""How much likelier an assistant must be to use a word once the user has."""
_MOST_DIALOG_SHARE = 0.1
_VALUE_TOKENS = 5
_K_MEANS_ROUNDS = 20


class SlotInduction(Frozen):
    """`slots` [vocabulary] has the slot of each token that can be part of a value."""

    @torch.no_grad()
    def fit(self, dialogs: Sequence[Sequence[Turn]], table: Tensor) -> Tensor | None:
        """Returns each slot's mean word vector, or None if too few words are ever repeated."""
        values = torch.from_numpy(_echoed_tokens(dialogs, len(table)))
        if len(values) < len(INDUCED_SLOTS):
            return None
        vectors = table.cpu()[values].float()
        clusters = _k_means(F.normalize(vectors - vectors.mean(0)), len(INDUCED_SLOTS))
        slots = torch.full((len(table),), NO_SLOT, dtype=torch.int8)
        self.tensors = {"slots": slots.index_put((values,), clusters.to(torch.int8))}
        members = F.one_hot(clusters, len(INDUCED_SLOTS)).T.float()
        return F.normalize(members, p=1) @ vectors

    def runs(self, tokens: Ints) -> Iterator[tuple[int, list[int]]]:
        """A turn cut into values, each with its slot, and other words, with NO_SLOT."""
        slots = self.tensors["slots"].numpy()[tokens].tolist()
        pairs = zip(slots, tokens.tolist())
        for is_value, group in itertools.groupby(pairs, lambda pair: pair[0] != NO_SLOT):
            run = list(group)
            yield run[0][0], [token for _, token in run[: _VALUE_TOKENS if is_value else None]]


def _echoed_tokens(dialogs: Sequence[Sequence[Turn]], vocabulary: int) -> Ints:
    by_user, by_assistant, echoed = np.zeros((3, vocabulary))
    for turns in dialogs:
        users: set[int] = set()
        assistants: set[int] = set()
        echoes: set[int] = set()
        for turn in turns:
            words = set(turn.tokens.tolist())
            (assistants if turn.is_reply else users).update(words)
            echoes |= words & users if turn.is_reply else set()
        for counts, tokens in ((by_user, users), (by_assistant, assistants), (echoed, echoes)):
            counts[list(tokens)] += 1
    gain = echoed / (by_user + 1) - by_assistant / len(dialogs)
    return np.flatnonzero((gain > _LEAST_ECHO) & (by_user < _MOST_DIALOG_SHARE * len(dialogs) + 5))


def _k_means(points: Tensor, count: int) -> Tensor:
    """By cosine, from evenly spaced points."""
    centres = points[torch.linspace(0, len(points) - 1, count).long()]
    for _ in range(_K_MEANS_ROUNDS):
        clusters = (points @ centres.T).argmax(1)
        centres = F.normalize(torch.zeros_like(centres).index_add(0, clusters, points))
    return clusters
