"""MultiWOZ's slots, and one spelling for the names and values that its versions give them."""

from collections.abc import Iterable

from actwise.corpus.text.spelling import DONT_CARE, State, clock_time, tidy

SLOTS = {
    "restaurant": ["food", "pricerange", "area", "name", "time", "day", "people"],
    "hotel": [
        *("type", "parking", "pricerange", "internet", "stay", "day", "people"),
        *("area", "stars", "name"),
    ],
    "attraction": ["area", "type", "name"],
    "train": ["destination", "day", "arrive", "departure", "people", "leave"],
    "taxi": ["leave", "destination", "departure", "arrive"],
    "hospital": ["department"],
    "police": [],
}
_SLOT_NAMES = {
    **{"leaveat": "leave", "arriveby": "arrive", "trainid": "id", "duration": "time"},
    **{"entrancefee": "price", "fee": "price", "ticket": "price", "cartype": "car"},
    **{"addr": "address", "post": "postcode", "ref": "reference", "openhours": "open"},
    **{"depart": "departure", "dest": "destination"},
}
_VALUES = {
    **dict.fromkeys(["", "none", "not mentioned", "not given"], ""),
    **dict.fromkeys(["dont care", "don't care", "do not care", "doesn't care", "any"], DONT_CARE),
    **{name: name.replace(" ", "") for name in ("guest house", "night club", "swimming pool")},
    "concert hall": "concerthall",
    "multiple sports": "mutliple sports",  # As the database has it.
    "center": "centre",
}


def slot_name(name: str) -> str:
    name = name.lower().replace(" ", "").rpartition("-")[2].removeprefix("book")
    return _SLOT_NAMES.get(name, name)


def slot_value(slot: str, value: str) -> str:
    value = tidy(value.partition("|")[0])
    value = _VALUES.get(value, value).replace(" & ", " and ")
    if slot in ("leave", "arrive", "time"):
        return clock_time(value)
    return "yes" if value == "free" and slot in ("parking", "internet") else value


def state_of(triples: Iterable[tuple[str, str, str]]) -> State:
    """From (domain, slot, value), spelt in any version's or system's way."""
    found = {
        (domain.lower(), slot_name(slot)): slot_value(slot_name(slot), value)
        for domain, slot, value in triples
    }
    state = {
        domain: {slot: found[domain, slot] for slot in slots if found.get((domain, slot))}
        for domain, slots in SLOTS.items()
    }
    return {domain: slots for domain, slots in state.items() if slots}
