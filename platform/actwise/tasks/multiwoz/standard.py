"""MultiWOZ's standardised scorer (Nekvinda and Dušek 2021), which its leaderboard uses."""

import functools
import re
from collections.abc import Sequence

from rapidfuzz.fuzz import partial_ratio
from sacrebleu.metrics.bleu import BLEU

from actwise.corpus.readers.multiwoz_names import SLOTS, slot_name
from actwise.corpus.text.spelling import DONT_CARE, State, tidy
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import Domain, minutes
from actwise.tasks.multiwoz.goals import Rules

_CLASSES = {
    **{slot: slot.upper() for slot in ("name", "address", "area", "food", "phone", "day", "open")},
    **{slot: slot.upper() for slot in ("department", "internet", "parking", "reference")},
    **{"postcode": "POST", "id": "TRAINID"},
    **dict.fromkeys(["time", "arrive", "leave"], "TIME"),
    **dict.fromkeys(["departure", "destination", "place"], "PLACE"),
    **dict.fromkeys(["type", "car"], "TYPE"),
    **dict.fromkeys(["price", "pricerange"], "PRICE"),
    **dict.fromkeys(["stars", "stay", "people", "choice", "count"], "COUNT"),
}
_GIVEN = ("name", "id", "phone", "address", "postcode", "reference")
_PLACEHOLDER = re.compile(rf"\[(?:(?:value|{'|'.join(SLOTS)})[_ ])?([\w ]+)\](?:-?e?s\b)?")
_FUZZY = ("name", "food", "departure", "destination")


@functools.lru_cache(maxsize=1 << 16)
def normalized(reply: str) -> str:
    """Placeholders become their classes, in capitals. An unknown one is deleted."""
    text = _PLACEHOLDER.sub(
        lambda found: _CLASSES.get(slot_name(found[1].replace("_", "")), ""), tidy(reply)
    )
    return " ".join(re.sub(r" ?-(s|ly)\b", "", text).split())


def bleu(replies: Sequence[str], references: Sequence[str]) -> float:
    texts = [[normalized(text) for text in some] for some in (replies, references)]
    return float(BLEU(force=True).corpus_score(texts[0], texts[1:]).score)


def same_state(found: State, gold: State) -> bool:
    ours, theirs = (
        {(d, s): v for d, slots in state.items() for s, v in slots.items() if v != DONT_CARE}
        for state in (found, gold)
    )
    return ours.keys() == theirs.keys() and all(
        partial_ratio(ours[k], theirs[k]) > 95 for k in ours
    )


class Standard(Rules):
    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        self._rows = functools.cache(self._meeting)
        self._columns: dict[tuple[str, str], dict[str, set[int]]] = {}
        for name, entities in domain.entities.items():
            for row, entity in enumerate(entities):
                for slot in domain.slots[name]:
                    if slot in entities[0]:
                        values = self._columns.setdefault((name, slot), {})
                        values.setdefault(entity.get(slot, ""), set()).add(row)

    def slots_in(self, reply: str) -> set[str]:
        return {slot for slot in _GIVEN if _CLASSES[slot] in normalized(reply)}

    def offers(self, domain: str, slots: set[str]) -> bool:
        return ("id" if domain == "train" else "name") in slots

    def query(self, domain: str, constraints: dict[str, str]) -> set[str]:
        entities = self.domain.entities[domain]
        rows = [
            self._rows(domain, slot, value)
            for slot, value in constraints.items()
            if (domain, slot) in self._columns and value != DONT_CARE
        ]
        chosen = set.intersection(*rows) if rows else range(len(entities))
        return {entities[row]["id"] for row in chosen}

    def replaces(self, offered: set[str], found: set[str]) -> bool:
        return not offered or not offered <= found

    def satisfies(self, offered: set[str], wanted: set[str]) -> bool:
        return bool(offered) and offered <= wanted

    def is_booked(self, domain: str, gold: Exchange) -> bool:
        return domain in gold.booked

    def _meeting(self, domain: str, slot: str, wanted: str) -> set[int]:
        column = self._columns[domain, slot]
        return {
            row for value in column if self._meets(slot, value, wanted) for row in column[value]
        }

    def _meets(self, slot: str, value: str, wanted: str) -> bool:
        if slot in ("leave", "arrive"):
            return (minutes(value) - minutes(wanted)) * (1 if slot == "leave" else -1) >= 0
        return value in ("?", wanted) or (slot in _FUZZY and partial_ratio(value, wanted) >= 89.5)
