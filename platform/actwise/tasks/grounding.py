"""Keeps a model from swapping a value that it has never seen for one that it has."""

import difflib
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from actwise.corpus.text.orthography import is_identifier
from actwise.corpus.text.spelling import UNSPOKEN_VALUES, State, squash

_WORD = re.compile(r"\w+(?:[-/.:@']\w+)*|\S")
_LONGEST_VALUE = 6
"""In words."""
_SLIP, _RESEMBLES = 0.8, 0.5
_MOSTLY_SAID = 0.8
_EDGE = ""


@dataclass
class Cues:
    """Where values stand in the users' words of the labelled dialogs."""

    plain: list[str] = field(default_factory=list)
    """The words that were seen outside any value."""
    around: dict[str, list[str]] = field(default_factory=dict)
    """For each slot whose values are mostly said, the words before (`a _`) and after (`_ b`)."""

    @classmethod
    def learn(cls, turns: Iterable[tuple[str, State, State]]) -> Cues:
        """From the user's words of each turn, the state before it and the state after."""
        plain: set[str] = set()
        places: dict[str, list[set[str]]] = {}
        for text, before, after in turns:
            words, in_values = _WORD.findall(text), set[int]()
            spans = dict(_spans(words))
            for domain, slot, value in _entries(after):
                span = spans.get(squash(value))
                in_values.update(range(*span) if span else ())
                if value != before.get(domain, {}).get(slot) and value not in UNSPOKEN_VALUES:
                    places.setdefault(slot, []).append(_around(words, *span) if span else set())
            plain.update(word for at, word in enumerate(words) if at not in in_values)
        said = {s: p for s, p in places.items() if sum(map(bool, p)) >= _MOSTLY_SAID * len(p)}
        return cls(sorted(plain), {slot: sorted(set().union(*p)) for slot, p in said.items()})

    def grounded(self, state: State, before: State, user: str, earlier: Iterable[str]) -> State:
        """Each new value that nobody has said gives way to the unknown words that stand where its
        slot's values do. Without such words, it gives way to an earlier value that was said."""
        known = {value for *_, value in _entries(before)} | UNSPOKEN_VALUES
        new = [entry for entry in _entries(state) if entry[2] not in known]
        if not (new := [entry for entry in new if entry[1] in self.around]):
            return state
        words = _WORD.findall(user)
        said, state = dict(_spans(words)), {name: dict(slots) for name, slots in state.items()}
        taken = {squash(value) for *_, value in _entries(state)}
        history = functools.cache(lambda: squash(" ".join(earlier)))
        for domain, slot, value in new:
            if squash(value) in said:
                continue
            unknown = [s for s in self._unknown(words) if squash(" ".join(words[s])) not in taken]
            scores = [self._fit(slot, value, words, span) for span in unknown]
            old = before.get(domain, {}).get(slot)
            if max(scores, default=0) > 0:
                copied = " ".join(words[unknown[scores.index(max(scores))]])
                is_slip = _likeness(copied, value) >= _SLIP and not is_identifier(copied)
                state[domain][slot] = value if is_slip else copied
                taken.add(squash(copied))
            elif old and squash(value) not in history() and not self._plain.issuperset(old.split()):
                is_hinted = any(_likeness(span, value) >= _SLIP for span in said)
                state[domain][slot] = value if is_hinted else old
        return state

    def _unknown(self, words: Sequence[str]) -> Iterator[slice]:
        """The runs of words that were never plain."""
        at = 0
        for is_unknown, run in itertools.groupby(words, self._is_unknown):
            size = len(list(run))
            if is_unknown and size <= _LONGEST_VALUE:
                yield slice(at, at + size)
                if size > 1:
                    inner = range(at, at + size)
                    yield from (slice(n, n + 1) for n in inner if is_identifier(words[n]))
            at += size

    def _is_unknown(self, word: str) -> bool:
        return word not in self._plain and word[0].isalnum()

    def _fit(self, slot: str, value: str, words: Sequence[str], span: slice) -> float:
        """Above 0 for words between both of the slot's cues, or that resemble the value."""
        text = " ".join(words[span])
        cues = len(_around(words, span.start, span.stop) & set(self.around[slot]))
        are_codes = is_identifier(text) and is_identifier(value) and " " not in text
        likeness = _likeness(text, value)
        return (cues + likeness + 2 * are_codes) * (cues == 2 or are_codes or likeness > _RESEMBLES)

    @functools.cached_property
    def _plain(self) -> frozenset[str]:
        return frozenset(self.plain)


def was_said(value: str, text: str) -> bool:
    return squash(value) in dict(_spans(_WORD.findall(text)))


def _entries(state: State) -> list[tuple[str, str, str]]:
    return [(name, slot, value) for name, slots in state.items() for slot, value in slots.items()]


def _spans(words: Sequence[str]) -> Iterator[tuple[str, tuple[int, int]]]:
    """Every run of words under its squashed text, the shortest last."""
    letters = list(map(squash, words))
    for size in range(_LONGEST_VALUE, 0, -1):
        for start in range(len(words) - size + 1):
            yield "".join(letters[start : start + size]), (start, start + size)


def _around(words: Sequence[str], start: int, end: int) -> set[str]:
    """Punctuation counts as the turn's edge."""
    padded = [_EDGE, *(word if word[0].isalnum() else _EDGE for word in words), _EDGE]
    return {f"{padded[start]} _", f"_ {padded[end + 1]}"}


def _likeness(one: str, other: str) -> float:
    return difflib.SequenceMatcher(None, squash(one), squash(other)).ratio()
