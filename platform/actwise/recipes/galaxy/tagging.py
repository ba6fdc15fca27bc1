"""The tagger as a part of a model: fitted on shards, stored with the weights, and scored."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from actwise.batches.layouts import Example
from actwise.model.frozen import Frozen
from actwise.recipes.heads import multi_hot
from actwise.shards.turn import Turn
from actwise.tagging.report import micro_f1, report
from actwise.tagging.tagger import Tagger, chosen_acts
from actwise.tagging.utterances import Floats, Utterances

if TYPE_CHECKING:
    from actwise.batches.sampling import Split

_SCORED_DIALOGS = 2000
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

    def scores(self, split: Split, acts: Sequence[str], in_detail: bool) -> dict[str, Any]:
        """On the labelled turns of both speakers."""
        dialogs = list(split.dialogs(split.has_true_labels, _SCORED_DIALOGS))
        if not (self.is_fitted and dialogs):
            return {"tag_f1": None}
        utterances, labels = Utterances.of_turns(dialogs), true_labels(dialogs, len(acts))
        probabilities = self.tagger.unbiased_probabilities(utterances)
        details = {"tagger": report(utterances, probabilities, labels, acts)} if in_detail else {}
        return {"tag_f1": micro_f1(probabilities, labels), **details}

    def tagged(self, example: Example) -> Example:
        """The example with `tags` on its unlabelled replies."""
        if not (unlabeled := [at for at in example.replies if not example.turns[at].acts]):
            return example
        turns = list(example.turns)
        tags = chosen_acts(self.tagger.probabilities(Utterances.of_turns([turns])))
        for at in unlabeled:
            turns[at] = turns[at]._replace(tags=np.flatnonzero(tags[at]).tolist())
        return example._replace(turns=turns)


def true_labels(dialogs: Dialogs, acts: int) -> Floats:
    """[turns, acts]: those that people gave."""
    turns = [turn for dialog in dialogs for turn in dialog]
    labels: Floats = multi_hot(turns, acts)
    labels[[turn.is_model_labeled for turn in turns]] = 0
    return labels
