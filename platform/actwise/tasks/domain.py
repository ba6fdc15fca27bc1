"""What a task model knows of its world: slots, acts, placeholders and entities."""

import bisect
import functools
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from actwise.corpus.text.spelling import DONT_CARE, PLACEHOLDER, Delexicalizer, State, squash, tidy

Entity = dict[str, str]
_ANY = "?"
_STAND_INS = {"price": "pricerange"}


@dataclass
class Domain:
    task: str
    slots: dict[str, list[str]]
    """Of each domain's state."""
    entities: dict[str, list[Entity]] = field(default_factory=dict)
    buckets: dict[str, list[int]] = field(default_factory=dict)
    """For each domain with entities, the numbers of matches at which a new token starts."""
    from_times: list[str] = field(default_factory=list)
    """Slots that an entity meets with that time or a later one …"""
    until_times: list[str] = field(default_factory=list)
    """… and with that time or an earlier one."""
    values: dict[str, str] = field(default_factory=dict)
    """The slot of each value in the task's ontology."""
    markers: list[str] = field(default_factory=list)
    """The tokens that the task adds to the vocabulary."""
    books: bool = False
    """Whether a booking's result is an input."""
    echoes_state: bool = False
    """Whether replies have placeholders for the state's values too, and not only the entities'."""

    def matches(self, domain: str, state: State) -> list[Entity] | None:
        """None if there is nothing to look up. Only slots that are columns count."""
        if domain not in self.entities or not state.get(domain):
            return None
        index, entities = self._index[domain], self.entities[domain]
        wanted = {s: v for s, v in state[domain].items() if s in index and v != DONT_CARE}
        times = {s: wanted.pop(s) for s in (*self.from_times, *self.until_times) if s in wanted}
        rows = [
            index[slot].get(squash(value), set()) | index[slot].get(_ANY, set())
            for slot, value in wanted.items()
        ]
        found = [entities[row] for row in sorted(set.intersection(*rows))] if rows else entities
        for slot, time in times.items():
            sign = 1 if slot in self.from_times else -1
            found = [e for e in found if sign * (minutes(e[slot]) - minutes(time)) >= 0]
        return found

    def constrains(self, domain: str, state: State) -> bool:
        """False if all that the user asked for lies in slots that are no columns."""
        wanted = state.get(domain, {})
        return not wanted or bool(wanted.keys() & self._index.get(domain, {}).keys())

    def found(self, domain: str, state: State) -> list[Entity] | None:
        """The matches that a reply may speak of."""
        return self.matches(domain, state) if self.constrains(domain, state) else None

    def bucket(self, domain: str, state: State) -> int | None:
        found = self.matches(domain, state)
        return None if found is None else bisect.bisect(self.buckets[domain], len(found))

    def entity_values(self) -> dict[str, dict[str, set[str]]]:
        """domain → slot → the values that the entities have there"""
        return {
            name: {
                slot: {self.spelt(row[slot]) for row in self.entities.get(name, ()) if slot in row}
                for slot in slots
            }
            for name, slots in self.slots.items()
        }

    def spelt(self, value: str) -> str:
        """A state's value as the entities spell it, if any has it."""
        return self._spellings.get(squash(value)) or tidy(value)

    def fill(self, reply: str, domain: str, state: State) -> str:
        """Put values in a reply's placeholders. One that nothing gives a value for stays."""
        found = self.found(domain, state)
        slots = [*state.values(), state.get(domain, {})]  # The active domain's take precedence.
        wanted = {slot: v for some in slots for slot, v in some.items() if v != DONT_CARE}
        uses: Counter[str] = Counter()

        def value(placeholder: re.Match[str]) -> str:
            slot = placeholder[1]
            uses[slot] += 1
            if slot == "choice" and found is not None:
                return str(len(found))
            for name in (slot, _STAND_INS.get(slot, slot)):
                # A second placeholder of one slot offers an alternative.
                known = [e[name] for e in found or () if e.get(name, _ANY) != _ANY]
                if options := list(dict.fromkeys(known)):
                    return options[min(uses[slot], len(options)) - 1]
                if name in wanted:
                    return wanted[name]
            return placeholder[0]

        return PLACEHOLDER.sub(value, reply)

    @functools.cached_property
    def delexicalize(self) -> Delexicalizer:
        return Delexicalizer(self.values)

    @functools.cached_property
    def _index(self) -> dict[str, dict[str, dict[str, set[int]]]]:
        """domain → slot → value → rows"""
        index: dict[str, dict[str, dict[str, set[int]]]] = {}
        for domain, entities in self.entities.items():
            index[domain] = {}
            for row, entity in enumerate(entities):
                for slot in entity.keys() & self.slots.get(domain, ()):
                    rows = index[domain].setdefault(slot, {})
                    rows.setdefault(squash(entity[slot]), set()).add(row)
        return index

    @functools.cached_property
    def _spellings(self) -> dict[str, str]:
        return {
            squash(entity[slot]): tidy(entity[slot])
            for domain, entities in self.entities.items()
            for entity in entities
            for slot in self.slots.get(domain, ())
            if slot in entity
        }


def minutes(time: str) -> int:
    """Since midnight. A time that cannot be read counts as 00:00."""
    found = re.fullmatch(r"(\d+):(\d+)", time)
    return 60 * int(found[1]) + int(found[2]) if found else 0


def values_of(entities: Sequence[Entity], columns: Mapping[str, str]) -> dict[str, str]:
    """The placeholder of each value. `columns` names each column's, the first taking precedence."""
    return {
        entity[column]: slot
        for column, slot in reversed(list(columns.items()))
        for entity in entities
        if entity.get(column, _ANY) not in (_ANY, "", "yes", "no")
    }
