"""JSA-TOD (Cai et al. 2022): a Metropolis independence sampler decides between latents."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from actwise.batches.hashing import uniform
from actwise.batches.layouts import Example
from actwise.generation.settings import Decoding
from actwise.recipes.base import REPLIES, joined, random_keys, segment_sums
from actwise.recipes.step import Step
from actwise.recipes.task.latent import PseudoLabel
from actwise.recipes.task.settings import JsaSettings
from actwise.tasks.spans import Tokens

_ACCEPTANCE_DRAW = 1 << 20  # Apart from the draws of a proposal's tokens.


class Jsa(PseudoLabel):
    Settings = JsaSettings

    def choose(
        self, examples: Sequence[Example], proposed: list[Tokens], step: Step, tallies: Counter[str]
    ) -> list[Tokens]:
        """A turn's first proposal is accepted, and one that equals the cached needs no scoring."""
        keys, winners = random_keys(examples), list(proposed)
        cached = {
            at: self._looked_up_again(examples[at], self.latents[key])
            for at, key in enumerate(keys)
            if key in self.latents
        }
        contested = [at for at in cached if cached[at] != proposed[at]]
        rejected = []
        if contested:
            latents = [some[at] for some in (proposed, cached) for at in contested]
            new, old = self.log_weights([examples[at] for at in contested] * 2, latents).view(2, -1)
            draws = uniform([keys[at] for at in contested], step.seed, _ACCEPTANCE_DRAW)
            probabilities = acceptance(new, old).tolist()
            rejected = [
                at
                for at, draw, probability in zip(contested, draws, probabilities)
                if draw >= probability
            ]
        for at in rejected:
            winners[at] = cached[at]
        tallies.update(
            trials=len(cached),
            acceptance_rate=len(cached) - len(rejected),
            unchanged_proposals=len(cached) - len(contested),
        )
        return winners

    def log_weights(self, examples: Sequence[Example], latents: Sequence[Tokens]) -> Tensor:
        """log p(latent, reply | context) - log q(latent | context, reply)"""
        whole = [self.explained(example, latent) for example, latent in zip(examples, latents)]
        pieces = [
            self.after(self.recent(e.turns, e.replies[0]), e.turns[-1], REPLIES) for e in whole
        ]
        return self.log_probs(self.stack, pieces)[0] - self.log_proposal(examples, latents)

    def log_proposal(self, examples: Sequence[Example], latents: Sequence[Tokens]) -> Tensor:
        """Under the decoder's own rules: a token that it inserts has probability 1."""
        search = self.proposer(examples, Decoding())
        assert search.grammar
        pieces = [self.proposal(example, latent) for example, latent in zip(examples, latents)]
        labels = [self.latent_labels(piece) for piece in pieces]
        free = np.array(
            [
                search.grammar(prompt, latent[:at]) is None
                for prompt, latent in enumerate(latents)
                for at in range(len(labels[prompt]))
            ]
        )
        states = self.encode(pieces, self.inference)["reply"]
        tokens, chosen = (torch.from_numpy(x).to(self.device) for x in (joined(labels), free))
        nll = self.inference.token_nll(states, tokens, search.suppressed)
        return -segment_sums(torch.where(chosen, nll, 0), list(map(len, labels)))

    def _looked_up_again(self, example: Example, latent: Tokens) -> Tokens:
        """The earlier turns' states, and so the active domain, may have changed."""
        forced, tokens = self.grammar([example]), list(latent)
        if self.codec.end_state in tokens:
            start = tokens.index(self.codec.end_state) + 1
            for at in range(start, start + self.codec.looked_up_tokens):
                tokens[at] = forced(0, tokens[:at]) or tokens[at]
        return tokens


def acceptance(new: Tensor, old: Tensor) -> Tensor:
    """The probability of taking the new latent, from the two log weights."""
    return (new - old).clamp(max=0).exp()
