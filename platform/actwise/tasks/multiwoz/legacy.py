"""The MultiWOZ scorer of UBAR's and GALAXY's code, faults included, to reproduce their metrics."""

from actwise.corpus.text.spelling import PLACEHOLDER
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import minutes
from actwise.tasks.multiwoz.standard import Standard


class Legacy(Standard):
    def slots_in(self, reply: str) -> set[str]:
        return set(PLACEHOLDER.findall(reply))

    def offers(self, domain: str, slots: set[str]) -> bool:
        return "name" in slots or "id" in slots

    def query(self, domain: str, constraints: dict[str, str]) -> set[str]:
        """A name that matches decides alone, and one that does not is ignored."""
        if "name" in constraints and (
            named := super().query(domain, {"name": constraints["name"]})
        ):
            return named
        return super().query(domain, {s: v for s, v in constraints.items() if s != "name"})

    def replaces(self, offered: set[str], found: set[str]) -> bool:
        return not found <= offered

    def satisfies(self, offered: set[str], wanted: set[str]) -> bool:
        return bool(offered & wanted)

    def is_booked(self, domain: str, gold: Exchange) -> bool:
        if domain not in ("restaurant", "hotel", "train"):
            return True
        return gold.booking == "success" or "[value_reference]" in gold.reply

    def _meets(self, slot: str, value: str, wanted: str) -> bool:
        """The tests of time are the wrong way round."""
        if slot in ("leave", "arrive"):
            return (minutes(value) - minutes(wanted)) * (1 if slot == "leave" else -1) <= 0
        return value == wanted
