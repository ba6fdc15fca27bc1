"""Metrics of open-domain replies against one reference each."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.tokenizers.tokenizer_zh import TokenizerZh

from actwise.corpus.text.overlap import unigram_f1

Words = list[str]


def metrics(replies: Sequence[str], references: Sequence[str]) -> dict[str, float]:
    """On lower-cased text, split as mteval splits it, and Chinese by character."""
    split = TokenizerZh()  # type: ignore[no-untyped-call]
    ours, theirs = (
        [split(text.lower()).split() for text in some] for some in (replies, references)
    )
    joined = [list(map(" ".join, some)) for some in (ours, theirs)]

    def bleu(order: int) -> float:
        metric = BLEU(tokenize="none", force=True, max_ngram_order=order)
        return float(metric.corpus_score(joined[0], joined[1:]).score)

    return {
        "bleu_2": bleu(2),
        "bleu_4": bleu(4),
        "nist_4": nist(ours, theirs),
        "unigram_f1": statistics.mean(map(unigram_f1, replies, references)),
        **{f"distinct_{n}": len(c := _pooled(ours, n)) / max(c.total(), 1) for n in (1, 2)},
        "reply_length": statistics.mean(map(len, ours)),
    }


def nist(replies: Sequence[Words], references: Sequence[Words], order: int = 4) -> float:
    written, expected = (sum(map(len, some)) for some in (replies, references))
    counts = sum((_pooled(references, n) for n in range(1, order + 1)), Counter[tuple[str, ...]]())
    counts[()] = expected
    score = 0.0
    for n in range(1, order + 1):
        matched = (_pooled([a], n) & _pooled([b], n) for a, b in zip(replies, references))
        information = sum(
            times * math.log2(counts[gram[:-1]] / counts[gram])
            for some in matched
            for gram, times in some.items()
        )
        score += information / max(_pooled(replies, n).total(), 1)
    if not 0 < written < expected:
        return score
    return score * math.exp(-math.log(2) * (math.log(written / expected) / math.log(1.5)) ** 2)


def _pooled(texts: Sequence[Words], n: int) -> Counter[tuple[str, ...]]:
    return Counter(gram for words in texts for gram in zip(*(words[at:] for at in range(n))))
