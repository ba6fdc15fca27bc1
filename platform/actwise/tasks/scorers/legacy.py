"""The MultiWOZ scorer of UBAR's and GALAXY's code, faults included, to reproduce their figures."""

from __future__ import annotations

from collections.abc import Sequence

from sacrebleu.metrics.bleu import BLEU

from actwise.corpus.text.spelling import PLACEHOLDER, tidy, words
from actwise.tasks.dialogs import Exchange
from actwise.tasks.domain import minutes
from actwise.tasks.scorers.standard import Standard


def bleu(replies: Sequence[str], references: Sequence[str], wrap: str = "{}") -> float:
    """Unsmoothed, on words. `wrap` adds the markers that some scorers count as words."""
    texts = [
        [wrap.format(" ".join(words(tidy(t)))) for t in some] for some in (replies, references)
    ]
    metric = BLEU(tokenize="none", smooth_method="none", force=True)
    return float(metric.corpus_score(texts[0], texts[1:]).score)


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
