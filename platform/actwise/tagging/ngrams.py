"""TF-IDF over an utterance's tokens and pairs of tokens."""

from typing import Any, NamedTuple

import numpy as np

from actwise.shards.turn import Ints
from actwise.tagging.utterances import Floats, Utterances

Sparse = Any
"""A `scipy.sparse.csr_array`."""
_BOUNDARY, _FIRST_TOKEN, _TOKEN_BITS = 1, 2, 24


class Vocabulary(NamedTuple):
    ngrams: Ints
    """In rising order."""
    idf: Floats

    @classmethod
    def fit(cls, utterances: Utterances, is_labeled: Any, most: int) -> Vocabulary:
        """The commonest n-grams that occur twice, or once in a labelled utterance."""
        ngrams, rows = _ngrams(utterances)
        distinct, columns = np.unique(ngrams, return_inverse=True)
        counts = _counts(rows, columns, (len(utterances), len(distinct)))
        frequencies = np.bincount(counts.indices)
        worth = frequencies.copy()
        worth[columns[is_labeled[rows]]] += 1
        size = min(most, max(1, int(np.count_nonzero(worth > 1))))
        kept = np.sort(np.argsort(-worth, kind="stable")[:size])
        idf = 1 + np.log((1 + len(utterances)) / (1 + frequencies[kept]))
        return cls(distinct[kept], idf.astype(np.float32))

    def tf_idf(self, utterances: Utterances) -> Sparse:
        """[utterances, ngrams]: unit vectors, with logarithmic term frequencies."""
        ngrams, rows = _ngrams(utterances)
        columns = np.searchsorted(self.ngrams, ngrams).clip(max=len(self.ngrams) - 1)
        is_known = self.ngrams[columns] == ngrams
        matrix = _counts(rows[is_known], columns[is_known], (len(utterances), len(self.ngrams)))
        matrix.data = (1 + np.log(matrix.data)) * self.idf[matrix.indices]
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(1)), np.diff(matrix.indptr))
        return matrix


def _ngrams(utterances: Utterances) -> tuple[Ints, Ints]:
    """Every unigram and bigram as a number, and its utterance. Bigrams include the two ends."""
    tokens, lengths = utterances.tokens.astype(np.int64) + _FIRST_TOKEN, utterances.lengths
    ends, rows = lengths.cumsum(), np.arange(len(utterances))
    firsts = np.insert(tokens, ends - lengths, _BOUNDARY)
    seconds = np.insert(tokens, ends, _BOUNDARY)
    return (
        np.concatenate([tokens, firsts << _TOKEN_BITS | seconds]),
        np.concatenate([np.repeat(rows, lengths), np.repeat(rows, lengths + 1)]),
    )


def _counts(rows: Ints, columns: Ints, shape: tuple[int, int]) -> Sparse:
    import scipy.sparse  # A model that tags nothing loads without it.

    return scipy.sparse.csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)
