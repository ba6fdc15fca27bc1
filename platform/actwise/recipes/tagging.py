"""The tagger as a part of a model: fitted on shards, stored with the weights, and scored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from actwise.batches.layouts import Excerpt
from actwise.model.frozen import Frozen
from actwise.recipes.acts import multi_hot
from actwise.shards.turn import Turn
from actwise.tagging.tagger import Tagger, chosen_acts
from actwise.tagging.utterances import Floats, Utterances

Dialogs = Sequence[Sequence[Turn]]


class StoredTagger(Frozen):
    _loaded: tuple[Any, Tagger] | None = None

    @property
    def tagger(self) -> Tagger:
        if not self._loaded or self._loaded[0] is not self.tensors:
            arrays = {name: tensor.numpy() for name, tensor in self.tensors.items()}
            self._loaded = self.tensors, Tagger.from_stored(arrays)
        return self._loaded[1]

    def fit(self, dialogs: Dialogs, acts: int) -> None:
        """A tagger from an earlier run stays, if that run had more labels."""
        labels = true_labels(dialogs, acts)
        earlier = len(self.tagger.labeled_keys) if self.is_fitted else 1
        if labels.any(1).sum() >= earlier:
            from actwise.tagging.fitting import fit_tagger

            arrays = fit_tagger(Utterances.of_turns(dialogs), labels).to_stored()
            self.tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}

    def tagged(self, excerpt: Excerpt) -> Excerpt:
        """The excerpt with `tags` on its unlabelled replies."""
        if not (unlabeled := [at for at in excerpt.replies if not excerpt.turns[at].acts]):
            return excerpt
        turns = list(excerpt.turns)
        tags = chosen_acts(self.tagger.probabilities(Utterances.of_turns([turns])))
        for at in unlabeled:
            turns[at] = turns[at]._replace(tags=np.flatnonzero(tags[at]).tolist())
        return excerpt._replace(turns=turns)


def true_labels(dialogs: Dialogs, acts: int) -> Floats:
    """[turns, acts]: those that people gave."""
    turns = [turn for dialog in dialogs for turn in dialog]
    labels: Floats = multi_hot(turns, acts)
    labels[[turn.is_model_labeled for turn in turns]] = 0
    return labels
