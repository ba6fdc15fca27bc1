"""DialoGPT's filters. A reply that fails one stays as context, and is not learned."""

import re

import numpy as np
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags
from actwise.corpus.options import CorpusOptions
from actwise.corpus.text.cleaning import URL, with_repeats
from actwise.corpus.turns import Turns

_COMMONEST_WORDS = (
    "the be to of and a in that have i it for not on with he as you do at this but his by from "
    "they we say her she or an will my one all would there their what so up out if about who get "
    "which go me"
)
_MOST_WORDS = 200


def unfit_replies(turns: Turns, options: CorpusOptions) -> Array:
    def having(pattern: str) -> Array:
        return flags(pc.match_substring_regex(turns.text, pattern))

    def any_of(phrases: list[str]) -> str:
        escaped = (re.sub(r"([^\w\s])", r"\\\1", phrase.strip()) for phrase in phrases)
        return rf"(?i)(^|\PL)({'|'.join(escaped)})($|\PL)"

    unfit = np.zeros(len(turns.owners), bool)
    if options.block:
        unfit |= having(any_of(options.block))
    if options.reply_filters:
        words = pc.utf8_split_whitespace(pc.utf8_lower(turns.text))
        sizes, urls = pc.list_value_length(words).to_numpy(), having(URL)
        unfit |= urls | np.roll(urls, 1) | (sizes + np.roll(sizes, 1) > _MOST_WORDS)
        unfit |= having(r"[\[\]]") | ~having(any_of(_COMMONEST_WORDS.split()))
        unfit[with_repeats(words)] = True
    return unfit
