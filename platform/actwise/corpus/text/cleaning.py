"""The optional filters and masks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags
from actwise.corpus.options import CorpusOptions

if TYPE_CHECKING:
    from actwise.corpus.turns import Turns

URL = r"(?i)\b(https?://|ftp://|www\.)\S"
_EMAIL = r"[\pL\pN._%+'-]+@[\pL\pN-]+(\.[\pL\pN-]+)+"
# Dates, times, prices and short reference numbers must stay, so a number needs a country code,
# a trunk zero, a North American grouping, or at least ten digits in a row.
_PHONE = (
    r"\+\d(?:[ .()-]{0,2}\d){7,14}\b"
    r"|(?:\(0\d{1,4}\)|\b0\d{2,4})[ -]?\d{3,4}[ -]?\d{3,4}\b"
    r"|\b0\d(?:[ .]\d\d){4}\b"
    r"|(?:\b1[ .-]?)?(?:\(\d{3}\) ?|\b\d{3}[ .-])\d{3}[ .-]\d{4}\b"
    r"|\b\d{3}-\d{4}\b|\b\d{10,15}\b"
)


def masked(text: pa.Array) -> pa.Array:
    text = pc.replace_substring_regex(text, _EMAIL, "[email]")
    return pc.replace_substring_regex(text, _PHONE, "[phone]")


def rejections(turns: Turns, options: CorpusOptions) -> Iterator[tuple[str, Array]]:
    """Each reason to drop dialogs, with the dialogs that it applies to."""
    yield "no_reply", turns.count(turns.is_reply) == 0
    yield "few_turns", turns.sizes < options.min_turns
    if options.drop_urls:
        yield "url", turns.count(flags(pc.match_substring_regex(turns.text, URL))) > 0
    if options.max_turn_words or options.drop_repeats:
        words = pc.utf8_split_whitespace(pc.utf8_lower(turns.text))
        if options.max_turn_words:
            is_long = pc.list_value_length(words).to_numpy() > options.max_turn_words
            yield "long_turn", turns.count(is_long) > 0
        if options.drop_repeats:
            yield "repeated_word", turns.count(with_repeats(words)) > 0


def with_repeats(words: pa.ListArray) -> Array:
    bare = pc.utf8_trim(words.flatten(), ".,!?;:-")
    codes = pc.dictionary_encode(bare).indices.to_numpy()
    turn: Array = pc.list_parent_indices(words).to_numpy()
    is_third = (codes[2:] == codes[1:-1]) & (codes[2:] == codes[:-2]) & (turn[2:] == turn[:-2])
    return np.unique(turn[2:][is_third & (pc.binary_length(bare).to_numpy()[2:] > 0)])
