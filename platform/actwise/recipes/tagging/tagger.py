"""A linear tagger over a turn's n-grams, its neighbours, and its neighbours' likely acts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from actwise.model.frozen import Frozen
from actwise.shards.turn import ASSISTANT, Ints, Turn

Dialogs = Sequence[Sequence[Turn]]


class Bags(NamedTuple):
    """Each turn's TF-IDF vector, as the rows of a sparse matrix."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    def times(self, table: Tensor) -> Tensor:
        return F.embedding_bag(
            self.columns,
            table,
            self.starts,
            mode="sum",
            per_sample_weights=self.values.to(table.dtype),
            include_last_offset=True,
        ).float()


class Neighbours(NamedTuple):
    """How turns that are listed one after another belong together."""

    opens: Tensor
    """[turns]: whether a turn is the first of its dialog."""
    sides: Tensor
    """[turns]: 1 for a user's turn, and 0 for an assistant's or a peer's."""

    @classmethod
    def of(cls, dialogs: Dialogs) -> Neighbours:
        opens, sides = [], []
        for turns in dialogs:
            are_peers = any(turn.is_reply and turn.speaker != ASSISTANT for turn in turns)
            opens += [at == 0 for at in range(len(turns))]
            sides += [turn.speaker != ASSISTANT and not are_peers for turn in turns]
        return cls(torch.tensor(opens), torch.tensor(sides, dtype=torch.int64))

    def around(self, vectors: Tensor) -> Tensor:
        """[turns, 2 x width]: the vectors of the turns before and after, or zeros at an end."""
        before = vectors.roll(1, 0) * ~self.opens[:, None]
        after = (vectors * ~self.opens[:, None]).roll(-1, 0)
        return torch.cat([before, after], 1)


class Tagger(Frozen):
    """Its tensors, which `fitting` makes:

    - `ngrams`, `idf`: the known unigrams and bigrams in rising order, and their weights.
    - `projection`, `centre`: from TF-IDF to an embedding of a turn's role in dialogs.
    - `word_weights` [ngrams, passes x sides x acts] and `dense_weights` [passes, sides, inputs,
      acts]: a classifier for each side. Each pass also reads the last one's tags of the neighbours.
    """

    def logits(self, dialogs: Dialogs) -> Tensor:
        """[turns, acts]"""
        fitted, neighbours = self.tensors, Neighbours.of(dialogs)
        bags = tf_idf(dialogs, fitted["ngrams"].numpy(), fitted["idf"].numpy())
        roles = F.normalize(bags.times(fitted["projection"]) - fitted["centre"])
        passes, sides, _, acts = fitted["dense_weights"].shape
        by_words = bags.times(fitted["word_weights"]).view(-1, passes, sides, acts)
        turns, tags = torch.arange(len(roles)), torch.zeros(len(roles), acts)
        for number, weights in enumerate(fitted["dense_weights"]):
            both_sides = (
                by_words[:, number].transpose(0, 1)
                + dense_inputs(roles, tags, neighbours) @ weights
            )
            logits: Tensor = both_sides[neighbours.sides, turns]
            tags = F.normalize(logits.sigmoid())
        return logits

    def tags(self, dialogs: Dialogs) -> list[Tensor]:
        """For each dialog [turns, acts]: 1 for each likely act, and always for the likeliest."""
        with torch.autocast("cpu", enabled=False):
            logits = self.logits(dialogs)
        chosen = (logits > 0) | (logits == logits.amax(1, keepdim=True))
        return list(chosen.float().split(list(map(len, dialogs))))


def dense_inputs(roles: Tensor, tags: Tensor, neighbours: Neighbours) -> Tensor:
    constant = roles.new_ones(len(roles), 1)
    return torch.cat([roles, neighbours.around(roles), neighbours.around(tags), constant], 1)


def ngrams_of(dialogs: Dialogs) -> tuple[Ints, Ints]:
    """Every unigram and bigram as a number, and its turn. Bigrams include a turn's two ends."""
    texts = [turn.tokens for turn in itertools.chain.from_iterable(dialogs)]
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    tokens = np.concatenate(texts).astype(np.int64) + 2
    ends, numbers = lengths.cumsum(), np.arange(len(texts))
    bigrams = np.insert(tokens, ends - lengths, 1) << 24 | np.insert(tokens, ends, 1)
    turns = np.concatenate([np.repeat(numbers, lengths), np.repeat(numbers, lengths + 1)])
    return np.concatenate([tokens, bigrams]), turns


def tf_idf(dialogs: Dialogs, known: Ints, idf: np.ndarray) -> Bags:
    """Unit vectors, with logarithmic term frequencies."""
    ngrams, turns = ngrams_of(dialogs)
    places = np.searchsorted(known, ngrams).clip(max=len(known) - 1)
    is_known = known[places] == ngrams
    cells, counts = np.unique((turns * len(known) + places)[is_known], return_counts=True)
    rows, columns = np.divmod(cells, len(known))
    values = (1 + np.log(counts)) * idf[columns]
    values /= np.sqrt(np.bincount(rows, values**2))[rows]
    starts = np.searchsorted(rows, np.arange(sum(map(len, dialogs)) + 1))
    return Bags(*map(torch.from_numpy, (columns, starts, values.astype(np.float32))))
