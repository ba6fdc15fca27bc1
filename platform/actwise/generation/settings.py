"""The settings of decoding."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from actwise.errors import UserError
from actwise.fields import check_limits, setting


@dataclass(frozen=True)
class Decoding:
    beams: int = setting(1, "The width of a beam search.", ge=1, le=256)
    temperature: float = setting(0.0, "Sample at this temperature. 0 is greedy.", ge=0)
    top_k: int = setting(0, "Sample among so many likeliest tokens.", ge=0)
    top_p: float = setting(1.0, "Sample among the likeliest tokens of this total mass.", gt=0, le=1)
    repetition_penalty: float = setting(1.0, "Above 1, a reply avoids its own tokens.", gt=0)
    no_repeat_ngram: int = setting(0, "No run of so many tokens comes twice in a reply.", ge=0)
    no_repeat_earlier: int = setting(
        0, "No run of so many tokens comes from the speaker's earlier turns.", ge=0
    )
    min_tokens: int = setting(1, "The shortest reply.", ge=0)
    max_tokens: int | None = setting(None, "The longest reply.", gt=0)
    length_penalty: float = setting(0.0, "Above 0, a beam search prefers longer replies.", ge=0)
    seed: int = setting(0, "Decides the samples.", ge=0, lt=2**32)
    candidates: int = setting(0, "For a recipe that reranks: among how many replies.", ge=1, le=256)

    def __post_init__(self) -> None:
        if self.beams > 1 and self.temperature:
            raise UserError(
                "Choose between beams and a temperature: a beam search does not sample."
            )

    def changed(self, **given: Any) -> Decoding:
        """Asking for samples turns a recipe's beams off, and the other way round."""
        check_limits(self, given)
        implied: dict[str, Any] = {}
        if given.get("beams", 1) > 1:
            implied = {"temperature": 0.0}
        elif given.get("temperature", bool(given.keys() & {"top_k", "top_p"})):
            implied = {"beams": 1, "temperature": self.temperature or 1.0}
        return dataclasses.replace(self, **implied | given)


CONVERSATION = Decoding(no_repeat_ngram=3)
"""For open-domain recipes, whose likeliest reply often loops."""
