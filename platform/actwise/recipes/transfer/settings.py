"""The losses and flags of single- and multi-input transfer."""

from dataclasses import dataclass
from typing import Literal

from actwise.batches.layouts import Limits
from actwise.fields import setting
from actwise.recipes.settings import (
    GENERATION,
    FlatSettings,
    Loss,
)


@dataclass(frozen=True)
class TransferSettings(FlatSettings):
    losses = GENERATION | {
        "context": Loss(0.0, "the encoder's next-token loss on facts and history"),
        "choice": Loss(0.0, "choosing the true reply over a random one"),
        "risk": Loss(0.0, "the expected 1 - F1 over a decoded beam"),
    }
    markers = 8

    marking: Literal["natural", "tokens", "embeddings", "both"] = setting(
        "embeddings",
        "What marks the parts: punctuation, new tokens, a vector for each, or the last two.",
        "transfer.marking",
    )


@dataclass(frozen=True)
class SingleInputSettings(TransferSettings):
    limits = Limits(169, 170)

    whole_sequence: bool = setting(
        True, "Predict the facts and history too.", "transfer.whole_sequence"
    )

    def unused(self) -> dict[str, str]:
        return {"loss.context": "with --recipe single-input"}

    def positions_needed(self, turn: int, context: int) -> int:
        return 2 * context + turn + 1


@dataclass(frozen=True)
class MultiInputSettings(TransferSettings):
    families = ("bert", "gpt2")  # Cross-attention needs the native stack.
    limits = Limits(169, 511)

    share_encoder: bool = setting(False, "Encode with the decoder.", "transfer.share_encoder")
    share_attention: bool = setting(
        False, "Cross-attend with the self-attention's weights.", "transfer.share_attention"
    )

    def positions_needed(self, turn: int, context: int) -> int:
        return max(context, turn + 1) + 1
