"""Chooses the dialogs whose labels would teach a tagger most."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from actwise.tagging.ngrams import Vocabulary
from actwise.tagging.utterances import Floats, Utterances

_NGRAMS = 1 << 15
_DECAY = 0.5
"""What an n-gram's weight is multiplied by for each labelled turn that has it."""
_LENGTH_POWER = 0.5
"""A longer dialog teaches more, but also takes longer to label."""


def by_usefulness(
    utterances: Utterances, uncertainty: Floats, is_labeled: Floats, is_candidate: Floats
) -> Iterator[int]:
    """Dialogs' numbers, each the one that adds most to those before it.

    An n-gram weighs as much as the tagger is unsure about all the turns that have it. A dialog
    is worth the weights of the n-grams in its own unsure turns, which then fall.
    """
    words = Vocabulary.fit(utterances, is_labeled > 0, _NGRAMS).tf_idf(utterances)
    unsure = uncertainty * is_candidate
    weights = np.sqrt(words.T @ unsure) * _DECAY ** (words.sign().T @ is_labeled)
    rows = np.arange(len(utterances))
    in_dialog = scipy.sparse.csr_array((np.ones(len(rows)), (utterances.dialogs, rows)))
    worth = (in_dialog.multiply(unsure).tocsr() @ words.power(2)).tocsr()
    counts = (in_dialog @ words.sign()).tocsr()
    costs, is_left = in_dialog.sum(1) ** _LENGTH_POWER, in_dialog @ is_candidate > 0
    while is_left.any():
        best = int(np.where(is_left, worth @ weights / costs, -1).argmax())
        yield best
        is_left[best] = False
        seen = counts[[best]]
        weights[seen.indices] *= _DECAY**seen.data


def uncertainty_of(probabilities: Floats) -> Floats:
    """How many of each turn's acts are expected to be wrong."""
    errors: Floats = np.minimum(probabilities, 1 - probabilities).sum(1)
    return errors
