"""Turns examples into micro-batches. It can run in another process than the model."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from actwise.batches.layouts import Example, Piece
from actwise.batches.packing import bin_pack
from actwise.model.frozen import Frozen
from actwise.model.hardware.compute import Compute
from actwise.recipes.base import Recipe
from actwise.recipes.step import MicroBatch
from actwise.shards.turn import ASSISTANT, USER, Turn


class Collator:
    """It calls only those hooks of the recipe that read no weights, and pickles without them."""

    def __init__(self, recipe: Recipe, compute: Compute) -> None:
        self.recipe, self.compute = recipe, compute

    def __getstate__(self) -> Any:
        recipe = self.recipe
        fitted = {
            n: part.tensors for n, part in recipe.named_children() if isinstance(part, Frozen)
        }
        return type(recipe), recipe.spec, recipe.method, recipe.tokenizer, fitted, self.compute

    def __setstate__(self, state: Any) -> None:
        """The copy's recipe lives on PyTorch's meta device, and its batches stay on the CPU."""
        kind, spec, method, tokenizer, fitted, self.compute = state
        if tokenizer:
            tokenizer.encode_special_tokens = True  # A pickled tokenizer forgets this.
        with torch.device("meta"):
            self.recipe = kind(spec, method, tokenizer)
        self.recipe.collating_for = self.compute.device
        for name, tensors in fitted.items():
            getattr(self.recipe, name).tensors = tensors

    def micro_batches(
        self, examples: Sequence[Example], training: bool = True, progress: float = 0.0
    ) -> list[MicroBatch]:
        """`progress` is the share of the run that is done, this step included."""
        recipe, views = self.recipe, self.recipe.views(training)
        examples = recipe.augment(examples, training, progress)
        pieces = recipe.pieces_of(examples, views)
        pieces += recipe.training_pieces(examples, progress) if training else []
        return [recipe.collate(group, views, progress) for group in self._groups(pieces)]

    def _groups(self, pieces: Sequence[Piece]) -> list[list[Piece]]:
        """Pieces that share a system prompt stay together, and it counts once for each group."""
        budget, groups = self.compute.micro_tokens, []
        by_opening: dict[tuple[int, ...], list[Piece]] = {}
        for piece in pieces:
            by_opening.setdefault(piece.shared_opening(), []).append(piece)
        for opening, some in by_opening.items():
            groups += bin_pack(some, Piece.num_tokens, budget - len(opening))
        if len(by_opening) == 1:
            return groups

        def size(group: list[Piece]) -> int:
            return len(group[0].shared_opening()) + sum(map(Piece.num_tokens, group))

        return [[*itertools.chain(*merged)] for merged in bin_pack(groups, size, budget)]

    def idle_batch(self, progress: float = 0.0) -> MicroBatch:
        """The least work that runs every module, for a rank that must keep step with others."""
        token = np.array([self.recipe.spec.eos])
        example = Example([Turn(token, USER), Turn(token, ASSISTANT, True)], [1], {1: token})
        return self.micro_batches([example], training=False, progress=progress)[0]
