"""Refuses text that the tokenizer cannot spell, on which a model would learn to write [UNK]."""

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

from actwise.errors import UserError

MAX_UNKNOWN_SHARE = 0.03
_MAX_ACCENTED_SHARE, _FEW_ACCENTS = 0.01, 20


class CannotSpell(UserError):
    """Where the user has named no tokenizer, a multilingual one then takes its place."""


def unknown_token_id(tokenizer: Tokenizer) -> int | None:
    """None for a byte-level tokenizer, which can spell any text."""
    name = getattr(tokenizer.model, "unk_token", None)
    token: int | None = tokenizer.token_to_id(name) if name else None
    return token


def check_coverage(unknown: int, tokens: int, source: str, tokenizer_name: str) -> None:
    if unknown > MAX_UNKNOWN_SHARE * tokens:
        raise CannotSpell(
            f"{tokenizer_name} cannot spell {source}: {unknown / tokens:.0%} of its tokens are "
            f"unknown, and the limit is {MAX_UNKNOWN_SHARE:.0%}. Use --backbone (where nothing "
            "is trained, --tokenizer) google-bert/bert-base-multilingual-cased, which covers 104 "
            "languages, or distilbert/distilgpt2, which can spell any text."
        )


def accented_letters(utf8: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Where the accented Latin letters start, and those of alphabets such as Greek and Cyrillic."""
    return np.flatnonzero(utf8 - np.uint8(0xC3) <= 0xDF - 0xC3)


def check_accents(accented: int, tokens: int, source: str) -> None:
    """For the English tokenizer, which drops accents. A few names and loan words do not count."""
    if accented > max(_MAX_ACCENTED_SHARE * tokens, _FEW_ACCENTS):
        raise CannotSpell(f"{source} is not in English.")
