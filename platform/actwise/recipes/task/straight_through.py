"""JSA's baselines that pass a gradient through the latent's tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from actwise.batches.layouts import Piece, Views
from actwise.recipes.base import Counts, States, joined
from actwise.recipes.task.latent import Latent, PseudoLabel
from actwise.recipes.task.settings import SelfTrainingSettings, VariationalSettings
from actwise.recipes.task.supervised import StraightThroughTargets, TaskTargets
from actwise.shards.turn import Ints

LABELED, INSERTED, LATENT, END, REPLY = range(5)
"""What a predicted token is. All but the first are of unlabelled turns."""


def _kinds(model: Latent, piece: Piece) -> Ints:
    (turn,) = piece.replies
    kinds = np.full(len(model.layout.labels(turn.tokens)), LABELED if turn.acts else REPLY)
    if not turn.acts:
        size, state = len(model.parts(turn)[0]), len(model.spans(turn).state)
        kinds[:size], kinds[size : size + 1] = LATENT, END
        kinds[state + 1 : min(size, state + 1 + model.codec.looked_up_tokens)] = INSERTED
    return kinds


def _add_targets(model: Latent, pieces: Sequence[Piece], targets: TaskTargets) -> Counts:
    kinds = joined([_kinds(model, piece) for piece in pieces])
    unlabeled = [piece.sequences[0] for piece in pieces if not piece.replies[0].acts]
    targets.straight_through = StraightThroughTargets(
        torch.from_numpy(kinds), model.packed(unlabeled)
    )
    return {"generation": int(sum(kinds == LABELED)), "reconstruction": int(sum(kinds == REPLY))}


def _sums(
    model: Latent, states: States, targets: TaskTargets, proposing: Tensor
) -> dict[str, Tensor]:
    """`proposing` holds the logits from which each LATENT token was chosen."""
    assert targets.straight_through
    stack, kinds, labels = model.stack, targets.straight_through.kinds, targets.labels
    labeled = kinds == LABELED
    sums = {"generation": stack.summed_nll(states["reply"][labeled], labels[labeled])}
    pack, probabilities, own = (
        targets.straight_through.unlabeled,
        proposing.softmax(-1),
        kinds[~labeled],
    )
    # These vectors are zero, and give the proposal the gradient of the tokens' embeddings.
    vectors = (probabilities - probabilities.detach()) @ stack.head().detach()
    rows = pack.output_indices[: len(own)][own == LATENT] + 1
    added = vectors.new_zeros(len(pack.tokens), vectors.shape[1]).index_add(0, rows, vectors)
    replies = stack(pack, model.dropout_rate, added)["reply"][own == REPLY]
    sums["reconstruction"] = stack.summed_nll(replies, labels[kinds == REPLY])
    return sums | model.act_sums(states, targets.acts)


class SelfTraining(Latent):
    Settings = SelfTrainingSettings

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TaskTargets, Counts]:
        targets, counts = super().targets(pieces, views, progress)
        return targets, counts | _add_targets(self, pieces, targets)

    def sums(self, states: States, targets: TaskTargets) -> dict[str, Tensor]:
        assert targets.straight_through
        logits = self.stack.logits(states["reply"][targets.straight_through.kinds == LATENT])
        return _sums(self, states, targets, logits.float())


class Variational(PseudoLabel):
    Settings = VariationalSettings

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[TaskTargets, Counts]:
        targets, counts = super().targets(pieces, views, progress)
        assert targets.inference
        sizes = [len(self.latent_labels(piece.extra_as(Piece))) for piece in pieces]
        kinds = joined([_kinds(self, piece)[:size] for piece, size in zip(pieces, sizes)])
        targets.inference.kinds = torch.from_numpy(kinds)
        counts["inference"] = int(sum(kinds == LABELED))
        counts["latent_kl"] = int(np.isin(kinds, (LATENT, END)).sum())
        return targets, counts | _add_targets(self, pieces, targets)

    def sums(self, states: States, targets: TaskTargets) -> dict[str, Tensor]:
        assert targets.straight_through and targets.inference
        kinds, generated_kinds = targets.inference.kinds, targets.straight_through.kinds
        assert kinds is not None
        inferred = self.inference(targets.inference.pack, self.dropout_rate)["reply"]
        q = self.inference.logits(inferred[_is_free(kinds)]).float().log_softmax(-1)
        p = self.stack.logits(states["reply"][_is_free(generated_kinds)]).float().log_softmax(-1)
        labeled = kinds == LABELED
        nll = self.inference.summed_nll(inferred[labeled], targets.inference.labels[labeled])
        sums = _sums(self, states, targets, q[kinds[_is_free(kinds)] == LATENT])
        return sums | {"inference": nll, "latent_kl": torch.sum(q.exp() * (q - p))}


def _is_free(kinds: Tensor) -> Tensor:
    """The tokens of a latent that the models choose."""
    return (kinds == LATENT) | (kinds == END)
