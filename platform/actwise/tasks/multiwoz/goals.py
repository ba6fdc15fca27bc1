"""MultiWOZ's Inform and Success: were the right entities offered, and the requests answered?"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain

_ALWAYS_MATCHED = ("taxi", "police", "hospital")


class Rules(ABC):
    """Where the two scorers differ."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    @abstractmethod
    def slots_in(self, reply: str) -> set[str]:
        """Which of name, id, phone, address, postcode and reference a reply gives."""

    @abstractmethod
    def offers(self, domain: str, slots: set[str]) -> bool: ...

    @abstractmethod
    def query(self, domain: str, constraints: dict[str, str]) -> set[str]:
        """The ids of the entities that meet the constraints."""

    @abstractmethod
    def replaces(self, offered: set[str], found: set[str]) -> bool: ...

    @abstractmethod
    def satisfies(self, offered: set[str], wanted: set[str]) -> bool: ...

    @abstractmethod
    def is_booked(self, domain: str, gold: Exchange) -> bool: ...

    def judge(self, dialog: TaskDialog, turns: Sequence[Exchange]) -> dict[str, tuple[bool, bool]]:
        """For each goal domain, whether it matched and whether its requests were answered."""
        offered: dict[str, set[str]] = {domain: set() for domain in dialog.goal}
        provided: dict[str, set[str]] = {domain: set() for domain in dialog.goal}
        for gold, turn in zip(dialog.exchanges, turns):
            slots, state = self.slots_in(turn.reply), turn.state or {}
            for domain in dialog.goal.keys() & turn.domains:
                if domain in self.domain.entities and self.offers(domain, slots):
                    found = self.query(domain, state[domain]) if domain in state else set()
                    if self.replaces(offered[domain], found):
                        offered[domain] = found
                provided[domain] |= slots if self.is_booked(domain, gold) else slots - {"reference"}
        return {
            domain: (
                "name" in constraints
                or domain in _ALWAYS_MATCHED
                or (domain == "train" and not offered[domain] and "id" not in requests)
                or self.satisfies(offered[domain], self.query(domain, constraints)),
                provided[domain].issuperset(requests),
            )
            for domain, (constraints, requests) in dialog.goal.items()
        }


def rates(judged: Sequence[dict[str, tuple[bool, bool]]]) -> dict[str, float]:
    """Percentages of dialogs, in all and for each domain."""

    def of(dialogs: Sequence[Sequence[tuple[bool, bool]]], suffix: str) -> dict[str, float]:
        informed = [all(matched for matched, _ in domains) for domains in dialogs]
        succeeded = [all(map(all, domains)) for domains in dialogs]
        shares = {"inform": informed, "success": succeeded}
        return {name + suffix: 100 * sum(flags) / len(flags) for name, flags in shares.items()}

    metrics = of([list(domains.values()) for domains in judged], "")
    for domain in sorted({domain for domains in judged for domain in domains}):
        metrics |= of([[domains[domain]] for domains in judged if domain in domains], f"/{domain}")
    return metrics
