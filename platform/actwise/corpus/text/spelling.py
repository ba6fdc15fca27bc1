"""One spelling for a task's text and states, and the placeholders that stand for values in it."""

import functools
import re
import unicodedata
from collections.abc import Mapping

State = dict[str, dict[str, str]]
"""What the user wants so far: domain → slot → value."""
DONT_CARE = "dontcare"
UNSPOKEN_VALUES = {DONT_CARE, "yes", "no", "true", "false", "none", "?", ""}
"""Where a text has one of these words, it seldom means a slot's value."""
PLACEHOLDER = re.compile(r"\[value_(\w+)\]")
CHINESE = "\u3400-\u9fff"
_WIDE = f"{CHINESE}\u3000-\u303f\uff00-\uffef"
_JOINS = [
    (mark, re.compile(pattern), joined)
    for mark, pattern, joined in (
        ("'", r" ?' ?(s|t|m|re|ve|ll|d)\b", r"'\1"),
        (" n't", r" n't\b", "n't"),
        (":", r"(?<=\d) ?: ?(?=\d\d\b)", ":"),
        (". ", r"(?<=\d) ?\. (?=\d\d\b)", "."),
        (" - ", r" - (?=[\w\[])", "-"),
        (" / ", r" / (?=[\w\[])", "/"),
        ("", r" (?=[.,!?;:%)])", ""),
        ("( ", r"\( ", "("),
        ("] ", r"\] (?=(s|es|ly)\b)", "]"),
    )
]
"""Each pattern runs only on text that has its mark."""


@functools.lru_cache(maxsize=1 << 16)
def tidy(text: str) -> str:
    """Lower case, and spaced as people write, whether or not a tokenizer has been over it."""
    return respaced(_lowered(text).replace("’", "'"))


def respaced(text: str) -> str:
    """Undoes the spaces that WordPiece puts around punctuation and Chinese characters."""
    text = " ".join(text.split())
    if not text.isascii():
        text = re.sub(f"(?<=[{_WIDE}]) | (?=[{_WIDE}])", "", text)
    for mark, pattern, joined in _JOINS:
        if mark in text:
            text = pattern.sub(joined, text)
    return text


def with_wide_punctuation(text: str) -> str:
    """Undoes the NFKC step of a tokenizer such as XLM-R's, for the marks after Chinese or kana."""
    return re.sub(f"(?<=[{CHINESE}\u3040-\u30ff])[,?!:;]", lambda m: chr(ord(m[0]) + 0xFEE0), text)


@functools.lru_cache(maxsize=1 << 16)
def squash(value: str) -> str:
    """Equal for spellings of one value that differ in case, spacing, punctuation or `the`."""
    value = _lowered(value).replace("&", " and ").strip().removeprefix("the ")
    return re.sub(r"[^\w:?]", "", value)


@functools.lru_cache(maxsize=1 << 12)
def as_name(text: str) -> str:
    """A column's or slot's name, in a form that can stand in a placeholder."""
    return re.sub(r"\W+", "_", _lowered(text)).strip("_")


def _lowered(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower()


def clock_time(value: str) -> str:
    """`HH:MM`, if the value is a time of day."""
    bare = re.sub(r"^(after|before|by|at|around)|[\s.]", "", value)
    if bare in ("noon", "lunch", "lunchtime"):
        return "12:00"
    if not (found := re.fullmatch(r"(\d\d?):?(\d\d)?(am|pm)?", bare)):
        return value
    hours = int(found[1]) + 12 * (found[3] == "pm" and int(found[1]) < 12)
    return f"{hours:02}:{found[2] or '00'}"


class Delexicalizer:
    """Replaces known values, the longest first, and then what the patterns match."""

    def __init__(
        self, values: Mapping[str, str], patterns: Mapping[str, str] | None = None
    ) -> None:
        """`values` gives each value's slot, and `patterns` each regular expression's."""
        self._slots = {tuple(_pieces(tidy(value))): slot for value, slot in values.items()}
        self._longest: dict[str, int] = {}
        for words in filter(None, self._slots):
            self._longest[words[0]] = max(len(words), self._longest.get(words[0], 0))
        self._patterns = [(re.compile(text), slot) for text, slot in (patterns or {}).items()]

    def __call__(self, text: str) -> str:
        text = tidy(text)
        found = list(_PIECE.finditer(text))
        words = [word[0] for word in found]
        parts, at, done = [], 0, 0
        while at < len(words):
            ends = range(min(len(words), at + self._longest.get(words[at], 0)), at, -1)
            end = next((end for end in ends if tuple(words[at:end]) in self._slots), None)
            if end:
                slot = self._slots[tuple(words[at:end])]
                parts += [text[done : found[at].start()], f"[value_{slot}]"]
                done = found[end - 1].end()
            at = end or at + 1
        text = "".join([*parts, text[done:]])
        for pattern, slot in self._patterns:
            text = pattern.sub(f"[value_{slot}]", text)
        return text


_PIECE = re.compile(rf"\[value_\w+\]|[{CHINESE}]|[^\W{CHINESE}]+|\S")


def _pieces(text: str) -> list[str]:
    return _PIECE.findall(text)


def words(text: str) -> list[str]:
    """Words, clitics, placeholders and punctuation marks, as the legacy scorers count them."""
    return re.findall(r"\[value_\w+\]|\w+(?=n't)|n't|\d+(?:[:.]\d+)+|'?\w+|\S", text)
