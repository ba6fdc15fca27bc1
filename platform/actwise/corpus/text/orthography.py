"""How an assistant writes what a tokenizer loses: letter case, and the spacing within URLs."""

import difflib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Dialog = Sequence[tuple[bool, str]]
"""Each turn: whether it is a reply, and its text."""
Pieces = tuple[str, ...]

_MOST_ENTRIES = 5000
_LEAST_LIKENESS = 0.6
_PIECE = re.compile(r"\[value_\w+\]|[^\W_]+|\S")
_WORD = re.compile(r"(?<!\[)\b[^\W\d]+\b")
_CHUNK = re.compile(r"[#$£€+]?\w(?:[^\s()<>\[\]\"“”]*[\w/%])?")
_IS_LITERAL = re.compile(r"\d|\w[._/@&]\w|://")
_IDENTIFIER = re.compile(r"(?<![\w.,:$£€\[])\w+(?:-\w+)*(?![\w\]]|[.,:]\d)")
_SPACED_URL = re.compile(r"https? ?:? ?/(?: ?/){0,3} ?[\w-]+(?: ?[./] ?[\w-]+)*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?:^|[.!?]\s)[\s\"'(]*$")


@dataclass
class Orthography:
    words: dict[str, str] = field(default_factory=dict)
    """The usual form of each word that has a capital within a sentence."""
    literals: list[str] = field(default_factory=list)
    """URLs, addresses, numbers and codes that replies give unprompted."""
    capitalises: bool = False
    """Whether sentences start with a capital."""

    @classmethod
    def learn(cls, dialogs: Iterable[Dialog]) -> Orthography:
        """What only one dialog has, or what a user said first, may be private and is not kept."""
        forms: dict[str, Counter[str]] = defaultdict(Counter)
        literals, starts = Counter[str](), Counter[bool]()
        for dialog in dialogs:
            replies = " \n".join(text for is_reply, text in dialog if is_reply)
            asked = " ".join(text for is_reply, text in dialog if not is_reply).lower()
            literals.update(sorted({x for x in literals_in(replies) if x.lower() not in asked}))
            for word in dict.fromkeys(_inner_words(replies)):
                forms[word.lower()][word] += 1
            starts.update(text[0].isupper() for is_reply, text in dialog if is_reply and text)
        usual = Counter(dict(counts.most_common(1)[0] for counts in forms.values()))
        capitals = [word for word, count in usual.most_common() if count > 1 and not word.islower()]
        return cls(
            {word.lower(): word for word in capitals[:_MOST_ENTRIES] if word != word.lower()},
            [literal for literal, count in literals.most_common(_MOST_ENTRIES) if count > 1],
            starts[True] > starts[False],
        )

    @classmethod
    def joined(cls, stored: Iterable[Mapping[str, Any] | None]) -> Orthography:
        """Earlier ones take precedence."""
        known = [cls(**fields) for fields in stored if fields]
        return cls(
            {word: form for each in reversed(known) for word, form in each.words.items()},
            list(dict.fromkeys(literal for each in known for literal in each.literals)),
            any(each.capitalises for each in known[:1]),
        )

    def restore(self, reply: str, context: Sequence[str], has_case: bool = False) -> str:
        """The reply as the dialog so far, or else the training replies, would spell it.

        An identifier or URL that neither has becomes the nearest that they have.
        """
        said = {_pieces(x): x for text in context for x in literals_in(text)}
        parts = _split(reply, self._literals | said)
        parts[::2] = [self._mended(part, list(said.values())) for part in parts[::2]]
        if has_case:
            return "".join(parts)
        parts = _split("".join(parts), self._literals | said)
        names = (word for text in context for word in _inner_words(text) if word.istitle())
        words = {word.lower(): word for word in names if len(word) > 2} | self.words
        for at in range(0, len(parts), 2):
            parts[at] = self._cased(parts[at], "".join(parts[:at]), words)
        return "".join(parts)

    def _cased(self, text: str, before: str, words: Mapping[str, str]) -> str:
        def form(found: re.Match[str]) -> str:
            word, earlier = found[0], (before + text[: found.start()])[-8:]
            if earlier.endswith("'") and earlier[-2:-1].isalpha():
                return word
            word = words.get(word, word)
            opens = self.capitalises and word.islower() and _SENTENCE_END.search(earlier)
            return word.capitalize() if opens else word

        return _WORD.sub(form, text)

    def _mended(self, text: str, said: Sequence[str]) -> str:
        urls = [literal for literal in (*said, *self.literals) if "://" in literal]
        text = _SPACED_URL.sub(lambda found: _nearest(found[0], urls) or found[0], text)
        identifiers = list(filter(is_identifier, reversed(said)))

        def mended(found: re.Match[str]) -> str:
            if not is_identifier(written := found[0]):
                return written
            alike = [other for other in identifiers if _shape(other) == _shape(written)]
            return _nearest(written, alike, 0) or _nearest(written, identifiers) or written

        return _IDENTIFIER.sub(mended, text)

    @functools.cached_property
    def _literals(self) -> dict[Pieces, str]:
        return {_pieces(literal): literal for literal in reversed(self.literals)}


def literals_in(text: str) -> list[str]:
    return [chunk for chunk in _CHUNK.findall(text) if _IS_LITERAL.search(chunk)]


def is_identifier(text: str) -> bool:
    """Longer than a year, and no time, price or ordinal."""
    digits = sum(map(str.isdigit, text))
    is_measure = re.fullmatch(r"\d{1,4}-?[a-zA-Z]+|\d\d?-\d\d?|.*\d[.,:]\d.*", text)
    return len(text) > 4 and (digits > 1 or (digits == 1 and "-" in text[1:4])) and not is_measure


def as_written(value: str, context: Sequence[str]) -> str:
    """A value in the letters and spacing of its latest mention, if it has one."""
    pattern = r"\s*".join(map(re.escape, _pieces(value)))
    mentions = (re.search(rf"(?<!\w){pattern}(?!\w)", text, re.I) for text in reversed(context))
    return next((found[0] for found in mentions if found), value)


def _inner_words(text: str) -> Iterable[str]:
    """Those that start no sentence, and are no part of a literal."""
    text = _CHUNK.sub(lambda chunk: "0" if _IS_LITERAL.search(chunk[0]) else chunk[0], text)
    for sentence in re.split(r"[.!?:\n]\s*", text):
        yield from _WORD.findall(sentence)[1:]


def _pieces(text: str) -> Pieces:
    return tuple(_PIECE.findall(text.lower()))


def _split(text: str, literals: Mapping[Pieces, str]) -> list[str]:
    """Other text and known literals by turns. A literal is found whatever its spacing and case."""
    found = list(_PIECE.finditer(text))
    pieces, parts = [piece[0].lower() for piece in found], []
    at = done = 0
    while at < len(pieces):
        ends = range(min(len(pieces), at + 40), at, -1)
        end = next((end for end in ends if tuple(pieces[at:end]) in literals), None)
        is_inside = end and re.match(r"-\w", text[found[end - 1].end() :])
        if end and not is_inside and not text[: found[at].start()].endswith("-"):
            parts += [text[done : found[at].start()], literals[tuple(pieces[at:end])]]
            done, at = found[end - 1].end(), end
        else:
            at += 1
    return [*parts, text[done:]]


def _shape(identifier: str) -> str:
    return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", identifier.lstrip("#")))


def _nearest(text: str, others: Sequence[str], least: float = _LEAST_LIKENESS) -> str | None:
    by_letters = {"".join(_pieces(other)): other for other in reversed(others)}
    found = difflib.get_close_matches("".join(_pieces(text)), by_letters, 1, least)
    return by_letters[found[0]] if found else None
