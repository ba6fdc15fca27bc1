"""Refuses text that the tokenizer cannot spell, on which a model would learn to write [UNK]."""

from tokenizers import Tokenizer

from actwise.errors import UserError

MAX_UNKNOWN_SHARE = 0.03


def unknown_token_id(tokenizer: Tokenizer) -> int | None:
    """None for a byte-level tokenizer, which can spell any text."""
    name = getattr(tokenizer.model, "unk_token", None)
    token: int | None = tokenizer.token_to_id(name) if name else None
    return token


def check_coverage(unknown: int, tokens: int, source: str, tokenizer_name: str) -> None:
    if unknown > MAX_UNKNOWN_SHARE * tokens:
        raise UserError(
            f"{tokenizer_name} cannot spell {source}: {unknown / tokens:.0%} of its tokens are "
            f"unknown, and the limit is {MAX_UNKNOWN_SHARE:.0%}. Use --backbone (where nothing "
            "is trained, --tokenizer) google-bert/bert-base-multilingual-cased, which covers 104 "
            "languages, or distilbert/distilgpt2, which can spell any text."
        )
