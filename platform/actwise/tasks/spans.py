"""An exchange as tokens. The system's turn is `state <end:state> matches acts <end:acts> reply`.

Domains, slots, acts, placeholders and match counts are single tokens, which no text can spell.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tokenizers import Tokenizer

from actwise.corpus.text.spelling import PLACEHOLDER, State, tidy
from actwise.tasks.dialogs import Act, Exchange, TaskDialog
from actwise.tasks.domain import Domain

END_STATE, END_ACTS = "<end:state>", "<end:acts>"
INDUCED_SLOTS = [f"word_{number}" for number in range(16)]
"""The slots of the states that pre-training makes up for dialogs that have none."""
Tokens = list[int]


class Spans(NamedTuple):
    state: Tokens
    looked_up: Tokens
    acts: Tokens
    reply: Tokens


def markers(domain: Domain, dialogs: Iterable[TaskDialog]) -> list[str]:
    exchanges = [exchange for dialog in dialogs for exchange in dialog.exchanges]
    acts = [act for exchange in exchanges for act in exchange.acts]
    most = max(map(len, domain.buckets.values()), default=0)
    names = {
        "domain": {*domain.slots, *(act.domain for act in acts)} - {""},
        "slot": {*itertools.chain(*domain.slots.values(), *(act.slots for act in acts))},
        "act": {act.name for act in acts},
        "matches": {"none", *map(str, range(most + 1))} if domain.buckets else (),
        "booking": ("nores", "success", "fail") if domain.books else (),
    }
    placeholders = {found[0] for e in exchanges for found in PLACEHOLDER.finditer(e.reply)}
    named = (f"<{kind}:{name}>" for kind, some in names.items() for name in sorted(some))
    return [END_STATE, END_ACTS, *named, *sorted(placeholders)]


class Codec:
    def __init__(self, domain: Domain, tokenizer: Tokenizer) -> None:
        self.domain, self.tokenizer = domain, tokenizer
        known = {t.content: token for token, t in tokenizer.get_added_tokens_decoder().items()}
        self.ids: dict[str, int] = {name: known[name] for name in domain.markers}
        self._names = {token: name for name, token in self.ids.items()}
        self.end_state, self.end_acts = self.ids[END_STATE], self.ids[END_ACTS]
        self.looked_up_tokens = bool(domain.buckets) + domain.books
        self._only = next(iter(domain.slots)) if len(domain.slots) == 1 else ""
        self.text = functools.lru_cache(1 << 16)(self._text)
        self.read_state = functools.lru_cache(1 << 14)(self._read_state)

    def encode(self, exchange: Exchange, active: str) -> Spans:
        """Without a state, only the reply is given."""
        parts = PLACEHOLDER.split(exchange.reply)
        reply = [
            token
            for at, part in enumerate(parts)
            for token in (self._marker(f"[value_{part}]") if at % 2 else self._beside(part, at))
        ]
        if exchange.state is None:
            return Spans([], [], [], reply)
        looked_up = self.look_up(exchange.state, active, exchange.booking)
        return Spans(self.write_state(exchange.state), looked_up, self._acts(exchange.acts), reply)

    def write_state(self, state: State) -> Tokens:
        tokens = []
        for domain, slots in state.items():
            tokens += self._marker(f"<domain:{domain}>") if slots and not self._only else []
            for slot, value in slots.items():
                if marker := self._marker(f"<slot:{slot}>"):
                    tokens += [*marker, *self.text(f" {value}")]
        return tokens

    def look_up(self, state: State, active: str, booking: str = "nores") -> Tokens:
        bucket = self.domain.bucket(active, state)
        matches = self._marker(f"<matches:{'none' if bucket is None else bucket}>")
        return matches + self._marker(f"<booking:{booking}>")

    def join(self, spans: Spans) -> Tokens:
        state, looked_up, acts, reply = spans
        return [*state, self.end_state, *looked_up, *acts, self.end_acts, *reply]

    def split(self, tokens: Tokens) -> Spans:
        """What is missing from malformed output is empty."""
        state, rest = _cut(tokens, self.end_state)
        middle, reply = _cut(rest, self.end_acts)
        return Spans(state, middle[: self.looked_up_tokens], middle[self.looked_up_tokens :], reply)

    def read_acts(self, tokens: Tokens) -> list[Act]:
        acts: list[Act] = []
        domain = ""
        for kind, name, _ in self._marked(tokens):
            if kind == "domain":
                domain = name
            elif kind == "act":
                acts.append(Act(domain, name, []))
            elif kind == "slot" and acts:
                acts[-1].slots.append(name)
        return acts

    def read_reply(self, tokens: Tokens) -> str:
        parts = []
        for is_marker, run in itertools.groupby(tokens, self._names.__contains__):
            if is_marker:
                parts += [name for token in run if (name := self._names[token]).startswith("[")]
            else:
                parts.append(self.tokenizer.decode(list(run)).removeprefix("##"))
        return tidy(" ".join(parts))

    def _read_state(self, tokens: tuple[int, ...]) -> State:
        state: State = {}
        domain = self._only
        for kind, name, text in self._marked(tokens):
            if kind == "domain":
                domain = name
            elif kind == "slot" and text and name in self.domain.slots.get(domain, ()):
                state.setdefault(domain, {})[name] = self.domain.spelt(self.tokenizer.decode(text))
        return state

    def _marked(self, tokens: Sequence[int]) -> Iterator[tuple[str, str, Tokens]]:
        """Each marker's kind and name, and the text that follows it."""
        starts = [at for at, token in enumerate(tokens) if token in self._names]
        for start, end in zip(starts, [*starts[1:], len(tokens)]):
            kind, _, name = self._names[tokens[start]][1:-1].partition(":")
            yield kind, name, list(tokens[start + 1 : end])

    def _acts(self, acts: Sequence[Act]) -> Tokens:
        tokens = []
        for domain, group in itertools.groupby(acts, lambda act: act.domain):
            tokens += self._marker(f"<domain:{domain}>")
            for act in group:
                tokens += self._marker(f"<act:{act.name}>")
                tokens += [token for slot in act.slots for token in self._marker(f"<slot:{slot}>")]
        return tokens

    def _beside(self, text: str, at: int) -> Tokens:
        return self.text(text.rstrip() if at else f" {text}".rstrip())

    def _marker(self, name: str) -> Tokens:
        """Nothing, for one that the model was not trained with."""
        return [self.ids[name]] if name in self.ids else []

    def _text(self, text: str) -> Tokens:
        tokens: Tokens = self.tokenizer.encode(text, add_special_tokens=False).ids
        return tokens


def _cut(tokens: Tokens, marker: int) -> tuple[Tokens, Tokens]:
    at = tokens.index(marker) if marker in tokens else len(tokens)
    return tokens[:at], tokens[at + 1 :]
