"""Unigram F1, as ConvAI2 and Wizard of Wikipedia define it."""

import functools
import re
import string
from collections import Counter

from actwise.corpus.text.spelling import CHINESE

_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation, " "))
_ARTICLES = ("a", "an", "the")


@functools.lru_cache(maxsize=1 << 14)
def _bag(text: str) -> Counter[str]:
    """Each Chinese character counts as a word."""
    words = re.sub(f"[{CHINESE}]", r" \g<0> ", text.lower().translate(_PUNCTUATION)).split()
    return Counter(word for word in words if word not in _ARTICLES)


def unigram_f1(text: str, reference: str) -> float:
    ours, theirs = _bag(text), _bag(reference)
    return 2 * (ours & theirs).total() / max(ours.total() + theirs.total(), 1)
