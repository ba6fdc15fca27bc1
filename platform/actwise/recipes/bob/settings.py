"""The losses and flags of BERT over BERT."""

from dataclasses import dataclass

from actwise.batches.layouts import Limits
from actwise.fields import setting
from actwise.recipes.settings import (
    GENERATION,
    FlatSettings,
    Loss,
)


@dataclass(frozen=True)
class BobSettings(FlatSettings):
    losses = GENERATION | {
        "rewrite": Loss(0.01, "the second decoder's loss on replies"),
        "entailed": Loss(0.006, "its likelihood loss on entailed hypotheses"),
        "contradicted": Loss(0.004, "its unlikelihood loss on contradicted ones"),
    }
    family = "bert"
    families = ("bert", "gpt2")  # Cross-attention needs the native stack.
    limits = Limits(32, 62)
    needs = "persona"
    reads_inference_pairs = True

    warmup_share: float = setting(
        0.1, "The share of the steps without the second decoder.", "bob.warmup_share", ge=0, lt=1
    )

    def positions_needed(self, turn: int, context: int) -> int:
        return max(2 * (context + 2), turn + 2)
