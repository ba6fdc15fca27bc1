"""GALAXY (He et al. 2022): generation, selection, act prediction and a gated consistency term."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from actwise.batches.layouts import OUTPUT_NAMES, Example, Piece, Views
from actwise.model.spec import ModelSpec
from actwise.recipes.base import Counts, Recipe, States, joined, ratio
from actwise.recipes.galaxy.settings import GalaxySettings
from actwise.recipes.galaxy.slot_induction import SlotInduction
from actwise.recipes.galaxy.states import StateExamples
from actwise.recipes.galaxy.tagging import StoredTagger
from actwise.recipes.heads import (
    act_head,
    act_losses,
    act_scores,
    act_tallies,
    as_candidates,
    multi_hot,
    score_head,
    selection_sums,
)
from actwise.recipes.step import Method, Targets
from actwise.recipes.task.markers import initialise_markers
from actwise.shards.turn import Turn
from actwise.tasks.spans import INDUCED_SLOTS

if TYPE_CHECKING:
    from actwise.batches.sampling import Split


_LABELED_DIALOGS, _UNLABELED_DIALOGS = 1000, 4000
"""The most that the first stage reads."""


@dataclass
class GalaxyTargets(Targets):
    acts: Tensor
    """[replies, acts], all zero where a reply is unlabelled."""
    tags: Tensor
    """[replies, acts]: the tagger's labels of unlabelled replies."""
    state_labels: Tensor
    """[state tokens]"""
    pseudo_labeling: bool = False


class Galaxy(Recipe[GalaxyTargets]):
    Settings = GalaxySettings
    settings: GalaxySettings
    output_names = (*OUTPUT_NAMES, "state")

    def __init__(
        self, spec: ModelSpec, method: Method | None = None, tokenizer: Tokenizer | None = None
    ) -> None:
        super().__init__(spec, method, tokenizer)
        self.act_head = act_head(spec)
        self.selection_head = score_head(spec.config.hidden_size)
        self.tagger, self.slot_induction = StoredTagger(), SlotInduction()

    def start_from(self, stored: Mapping[str, Tensor]) -> None:
        super().start_from(stored)
        if self.settings.inherits_acts:
            self.tagger.load_from(stored, "tagger.")

    def fill_new_tokens(self, table: Tensor, known: int) -> None:
        if self.tokenizer:
            initialise_markers(table, min(known, self.settings.known_tokens), self.tokenizer)

    def prepare(self, train: Split) -> None:
        if self.weights["tag"]:
            labeled = list(train.dialogs(train.has_true_labels, _LABELED_DIALOGS))
            unlabeled = list(train.dialogs(~train.has_true_labels, _UNLABELED_DIALOGS))
            if self.settings.inherits_acts and not (labeled or self.tagger.is_fitted):
                count = min(_LABELED_DIALOGS, len(unlabeled))
                unlabeled[:count] = map(self._self_labeled, unlabeled[:count])
            self.tagger.fit(labeled + unlabeled, len(self.spec.acts))
        if self._state_examples:
            dialogs = list(train.dialogs(train.among, _UNLABELED_DIALOGS))
            table, ids = self.stack.tokens.weight.data, self._state_examples.codec.ids
            if (centres := self.slot_induction.fit(dialogs, table)) is not None:
                for slot, centre in zip(INDUCED_SLOTS, centres):
                    table[[ids[f"<slot:{slot}>"], ids[f"[value_{slot}]"]]] += centre.to(table) / 2

    @torch.no_grad()
    def _self_labeled(self, turns: list[Turn]) -> list[Turn]:
        """With the act head's own forecasts, which a tagger then keeps it from forgetting."""
        if not (replies := [at for at, turn in enumerate(turns) if turn.is_reply]):
            return turns
        pieces = self.pieces_of([Example(turns, replies, {})], Views(reply=False))
        forecasts = dict(zip(replies, (self.act_logits(self.eval().encode(pieces)) > 0).cpu()))
        return [
            turn._replace(acts=np.flatnonzero(forecasts[at]).tolist()) if at in forecasts else turn
            for at, turn in enumerate(turns)
        ]

    def views(self, training: bool) -> Views:
        if not training:
            return Views(reply=True, act=True, selection=True)
        on = {name: weight > 0 for name, weight in self.weights.items()}
        acts = on["act"] or on["kl"] or self._teaches
        shares_context = self.settings.second_view == "slots"
        return Views(on["generation"], acts, on["kl"], on["selection"], False, shares_context)

    @property
    def _teaches(self) -> bool:
        return self.weights["tag"] > 0 and self.tagger.is_fitted

    @functools.cached_property
    def _state_examples(self) -> StateExamples | None:
        if not (self.weights["state"] and self.tokenizer and (states := self.settings.states)):
            return None
        layout, positions = self.layout.for_tasks(), self.spec.config.max_positions
        return StateExamples(states, self.tokenizer, layout, positions, self.slot_induction)

    def augment(
        self, examples: Sequence[Example], training: bool, progress: float
    ) -> Sequence[Example]:
        return list(map(self.tagger.tagged, examples)) if self._teaches else examples

    def training_pieces(self, examples: Sequence[Example], progress: float) -> list[Piece]:
        if not (state_examples := self._state_examples):
            return []
        return [piece for example in examples for piece in state_examples.pieces(example, progress)]

    def targets(
        self, pieces: Sequence[Piece], views: Views, progress: float
    ) -> tuple[GalaxyTargets, Counts]:
        replies = [reply for piece in pieces for reply in piece.replies]
        labels = torch.from_numpy(self.labels(pieces if views.reply else []))
        forecast, num_acts = replies if views.act else [], len(self.spec.acts)
        acts = torch.from_numpy(multi_hot(forecast, num_acts))
        tags = torch.from_numpy(multi_hot(forecast, num_acts, tags=True))
        states = [piece.extra_as(np.ndarray) for piece in pieces if not piece.replies]
        state_labels = torch.from_numpy(joined(states))
        labeled = int(acts.any(1).sum())
        after = self.settings.pseudo_labels_after
        pseudo_labeling = after is not None and progress > after
        counts = {
            "generation": len(labels),
            "selection": sum(piece.selections for piece in pieces),
            # A person's label and the tagger's count alike, so a few labels are not overfitted.
            "act": len(acts) if pseudo_labeling or self._teaches else labeled,
            "tag": len(acts) * self._teaches,
            "kl": len(replies) * views.act_again,
            "gate": len(acts) - labeled,
            "state": len(state_labels),
        }
        tags *= not pseudo_labeling
        return GalaxyTargets(labels, acts, tags, state_labels, pseudo_labeling), counts

    def sums(self, states: States, targets: GalaxyTargets) -> dict[str, Tensor]:
        acts, labeled = targets.acts, targets.acts.amax(1)
        # ZeRO-3 needs every rank to call each head exactly once, also on no replies.
        logits = self.act_head(torch.cat([states["act"], states["act_again"]])).float()
        views = logits.view(2 if len(states["act_again"]) else 1, *acts.shape)
        taught, counted = acts + targets.tags, labeled
        if targets.pseudo_labeling:
            taught = torch.where(labeled[:, None] > 0, acts, (views[0] > 0).float())
            counted = torch.ones_like(labeled)
        losses = act_losses(views, taught).mean(0)
        gates = gate(views[0].detach()) if self.settings.gate else torch.ones_like(labeled)
        sums = {
            **super().sums(states, targets),
            **selection_sums(self.selection_head, states["true"], states["false"], self.training),
            "act": (losses * counted).sum(),
            "tag": (losses * targets.tags.amax(1)).sum(),
            "kl": (divergence(views[0], views[-1]) * torch.maximum(labeled, gates)).sum(),
            "gate": (gates * (1 - labeled)).sum(),
            "state": self.stack.summed_nll(states["state"], targets.state_labels),
        }
        return sums if self.training else sums | act_tallies(views[0], acts)

    def scores(self, sums: Mapping[str, Any], counts: Mapping[str, int]) -> dict[str, float | None]:
        selected = {"selection_accuracy": ratio(sums["selected"], counts["selection"])}
        return super().scores(sums, counts) | selected | act_scores(sums, self.spec.acts)

    def split_scores(self, split: Split, in_detail: bool = False) -> dict[str, Any]:
        return self.tagger.scores(split, self.spec.acts, in_detail)

    def fit(self, examples: Sequence[Example]) -> Tensor:
        """By the selection head, if it was trained."""
        if not self.settings.selects:
            return super().fit(examples)
        pieces = self.pieces_of(as_candidates(examples), Views(False, False, selection=True))
        scores: Tensor = self.selection_head(self.encode(pieces)["true"])
        return scores.flatten()


def gate(logits: Tensor) -> Tensor:
    """1 where the act head is sure of an act, falling to 0 where no act fits, as in chit-chat."""
    entropy = torch.special.entr(logits.softmax(-1)).sum(-1)
    most = math.log(max(logits.shape[-1], 2))
    gates: Tensor = ((most - entropy - (entropy + 1e-12).log()) / most).clamp(0, 1)
    return gates


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """Symmetric KL between softmaxes across the acts, although the acts are not exclusive."""
    p, q = first.log_softmax(-1), second.log_softmax(-1)
    return ((p.exp() - q.exp()) * (p - q)).sum(-1) / 2
