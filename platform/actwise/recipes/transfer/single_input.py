"""Single-input transfer: facts, history and reply as one causal sequence."""

from collections.abc import Sequence

from torch import Tensor

from actwise.batches.layouts import Piece, Views
from actwise.batches.packing import TokenSequence, as_causal, length
from actwise.recipes.base import Counts, States, joined
from actwise.recipes.transfer.common import Transfer, TransferTargets
from actwise.recipes.transfer.settings import SingleInputSettings
from actwise.shards.turn import Ints


class SingleInput(Transfer):
    Settings = SingleInputSettings
    settings: SingleInputSettings

    def views(self, training: bool) -> Views:
        whole = training and self.settings.whole_sequence
        return Views(act=False, selection=self.weights["choice"] > 0, context=whole)

    def framed(
        self, facts: TokenSequence, history: TokenSequence, replies: TokenSequence, views: Views
    ) -> tuple[TokenSequence, list[TokenSequence]]:
        context = as_causal([*facts, *history], output="context" if views.context else None)
        rows = length(context)
        return [
            *context,
            *(reply._replace(prefix_length=rows, first_position=rows) for reply in replies),
        ], []

    def context_labels(self, piece: Piece) -> Ints:
        tokens = [segment.tokens for segment in piece.sequences[0] if segment.output == "context"]
        return joined([*tokens, [self.layout.bos]])[1:]

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TransferTargets, Counts]:
        """The whole sequence is one loss, with one mean."""
        targets, counts = super().targets(pieces, views, progress)
        return targets, counts | {
            "generation": counts["generation"] + counts["context"],
            "context": 0,
        }

    def sums(self, states: States, targets: TransferTargets) -> dict[str, Tensor]:
        sums = super().sums(states, targets)
        if self.views(self.training).context:
            sums["generation"] = sums["generation"] + self.smoothed_nll(
                states["context"], targets.context_labels
            )
        return sums | {"context": sums["generation"] * 0}
