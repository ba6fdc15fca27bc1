"""From MultiWOZ's annotations of a turn to its domains, acts and delexicalised reply."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from actwise.corpus.readers.multiwoz_names import SLOTS, slot_name, slot_value
from actwise.corpus.text.spelling import DONT_CARE, Delexicalizer, State, tidy
from actwise.tasks.dialogs import Act, Exchange

_BOOKING_ACTS = {"inform": "offerbook", "book": "offerbooked"}
_CLOSING = ("request", "reqmore", "bye", "offerbook")
_NO_VALUES = ("", "?", "yes", "no", DONT_CARE)
_LAST_CUE = re.compile(r"\b(?:(from|leav|depart)|to\b|arriv)")
_BY_CUE = {"time": ("leave", "arrive"), "destination": ("departure", "destination")}


class Annotated(NamedTuple):
    user: str
    reply: str
    state: State
    acts: dict[str, list[Any]]
    spans: list[Any]
    """(slot, value, first character, end)"""
    booked: list[str] | None
    """None where only the acts tell."""


def exchanges(turns: Sequence[Annotated], delexicalize: Delexicalizer) -> list[Exchange]:
    found: list[Exchange] = []
    before = Exchange("", state={})
    for turn in turns:
        names = [name.lower() for name in turn.acts]
        domains = _domains(turn.state, names, before)
        books = "booking-book" in names or "train-offerbooked" in names
        before = Exchange(
            tidy(turn.user),
            _delexicalized(turn, delexicalize),
            turn.state,
            _acts(turn.acts, domains[0]),
            names,
            domains,
            "success" if books else "fail" if "booking-nobook" in names else "nores",
            [*before.booked, *domains[:books]] if turn.booked is None else turn.booked,
            (turn.user, turn.reply),
        )
        found.append(before)
    return found


def located(text: str, spans: Sequence[Any]) -> Iterator[tuple[str, str, int, int]]:
    """Spans count tokens. The publisher's text is not tokenised, so there the value is sought."""
    words = [word.span() for word in re.finditer(r"\S+", text)]
    is_tokenised = not re.search(r"\w[.,?!](\s|$)", text)
    for _, slot, value, first, last in spans:
        counted = (words[first][0], words[last][1]) if last < len(words) else None
        if counted and (is_tokenised or text[slice(*counted)].lower() == value.lower()):
            yield slot, value, *counted
        elif places := _places(value, text):
            near = words[min(first, len(words) - 1)][0]
            yield slot, value, *min(places, key=lambda place: abs(place[0] - near))


def _places(value: str, text: str) -> list[tuple[int, int]]:
    pattern = r"\s*".join(map(re.escape, value.split()))
    return [
        found.span() for found in re.finditer(rf"(?<!\w){pattern}(?!\w)", text, re.I) if found[0]
    ]


def _domains(state: State, acts: Sequence[str], before: Exchange) -> list[str]:
    changed = [d for d, slots in state.items() if slots != (before.state or {}).get(d)]
    named = [act.partition("-")[0] for act in acts]
    domains = list(dict.fromkeys([*changed, *(name for name in named if name in SLOTS)]))
    if not domains:
        return ["general"] if set(named) == {"general"} else before.domains[-1:] or ["general"]
    return sorted(domains, key=lambda domain: domain not in before.domains[-1:])


def _acts(labelled: dict[str, list[Any]], booking_domain: str) -> list[Act]:
    slots: dict[tuple[str, str], list[str]] = {}
    for label, pairs in labelled.items():
        domain, _, name = label.lower().partition("-")
        if domain == "booking":
            domain, name = booking_domain, _BOOKING_ACTS.get(name, name)
        slots.setdefault((domain, name), []).extend(slot_name(slot) for slot, _ in pairs)
    for domain, name in list(slots):
        if name == "offerbooked":
            slots[domain, name] += slots.pop((domain, "inform"), [])
    acts = [
        Act(domain, name, [slot for slot in dict.fromkeys(listed) if slot != "none"])
        for (domain, name), listed in slots.items()
    ]
    return sorted(
        acts,
        key=lambda a: (a.name != "greet", a.domain == "general", a.domain, a.name in _CLOSING),
    )


def _delexicalized(turn: Annotated, delexicalize: Delexicalizer) -> str:
    parts, done = [], 0
    for slot, value, start, end in sorted(turn.spans or _found(turn), key=lambda s: (s[2], -s[3])):
        if start >= done and slot_value("", value) != DONT_CARE:
            parts += [turn.reply[done:start], f"[value_{slot_name(slot)}]"]
            done = end
    text = "".join([*parts, turn.reply[done:]])
    if not turn.spans:
        text = re.sub(r"\[value_(time|destination)\]", _by_cue, delexicalize(text))
    return re.sub(r"(\[value_address\])(,? \1)+|(\[value_name\])( \3)+", r"\1\3", tidy(text))


def _found(turn: Annotated) -> Iterator[tuple[str, str, int, int]]:
    """Where the acts' values stand in a reply that has no spans."""
    for slot, value in (pair for pairs in turn.acts.values() for pair in pairs):
        if slot_value("", value) not in _NO_VALUES:
            yield from ((slot, value, *place) for place in _places(value, turn.reply))


def _by_cue(placeholder: re.Match[str]) -> str:
    cues = list(_LAST_CUE.finditer(placeholder.string[: placeholder.start()][-40:]))
    return f"[value_{_BY_CUE[placeholder[1]][not cues[-1][1]]}]" if cues else placeholder[0]
