"""The settings of the losses, and of single recipes."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import Field
from pydantic import NonNegativeFloat as Weight

from actwise.settings import Settings

Share = Annotated[float, Field(ge=0, le=1)]


class LossWeights(Settings):
    generation: Weight = 1.0
    """Weight of next-token prediction on replies. A weight of 0 also removes a loss's cost."""
    selection: Weight = 1.0
    """Weight of telling the true reply from a random one."""
    act: Weight = 10.0
    """Weight of act prediction on labelled replies, whose loss is a mean over the acts."""
    kl: Weight = 1.0
    """Weight of the gated agreement between two dropout views."""
    tag: Weight = 10.0
    """Weight of act prediction on unlabelled replies, whose acts a tagger supplies."""
    state: Weight = 1.0
    """Weight of writing each turn's state, acts and delexicalised reply, as fine-tuning does."""
    bow: Weight = 1.0
    """plato: weight of predicting a reply's words from the latent."""
    backward: Weight = 1.0
    """dialogpt: weight of the backward model's loss."""
    context: Weight = 0.0
    """multi-input: weight of the encoder's next-token loss on facts and history."""
    choice: Weight = 0.0
    """single- and multi-input: weight of choosing the true reply over a random one."""
    risk: Weight = 0.0
    """single- and multi-input: weight of the expected 1 - F1 over a decoded beam."""
    pick: Weight = 1.0
    """knowledge: weight of the selector's loss."""
    rewrite: Weight = 0.01
    """bob: weight of the second decoder's loss on replies."""
    entailed: Weight = 0.006
    """bob: weight of its likelihood loss on entailed hypotheses."""
    contradicted: Weight = 0.004
    """bob: weight of its unlikelihood loss on contradicted ones."""
    own: Weight = 1.0
    """Weight of a loss that has no flag here, such as that of a recipe of your own."""


class TaskLossWeights(LossWeights):
    act: Weight = 1.0
    """Weight of the act head's loss, where the dialogs have acts."""
    inference: Weight = 1.0
    """Weight of the inference model's loss on states and acts."""
    reconstruction: Weight = 1.0
    """variational and self-training: weight of the loss on unlabelled turns' replies."""
    latent_kl: Weight = 0.5
    """variational: weight of the divergence between the two models on unlabelled turns."""


class Plato(Settings):
    latents: Annotated[int, Field(ge=0, le=128)] = 20
    """The kinds of reply. 0 leaves a plain model of replies."""


class DialoGpt(Settings):
    mmi: bool = False
    """Also train a backward model, which doubles the cost, and rerank replies with it."""


class Transfer(Settings):
    marking: Literal["natural", "tokens", "embeddings", "both"] = "embeddings"
    """What marks the parts: punctuation, new tokens, a vector for each, or the last two."""
    whole_sequence: bool = True
    """single-input: also predict the facts and the history."""
    share_encoder: bool = False
    """multi-input: encode with the decoder's weights."""
    share_attention: bool = False
    """multi-input: attend to facts and history with the self-attention's weights."""


class Knowledge(Settings):
    select: bool = True
    """Train a selector. Without it, the generator reads as much as fits of all the knowledge."""
    picks: Annotated[int, Field(ge=1, le=4)] = 1
    """The most sentences to select."""
    warmup_share: Share = 0.5
    """The share of the steps that train on pseudo ground truth, before the joint stage."""
    last_chance: Annotated[float, Field(gt=0, le=1)] = 0.3
    """In the joint stage, the generator's chance of pseudo ground truth decays from 1 to this."""


class Bob(Settings):
    warmup_share: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of the steps that train the encoder and the first decoder alone."""


class Jsa(Settings):
    supervised_share: Share = 0.4
    """The share of the steps that come first and use labelled dialogs alone."""
    lr_share: Annotated[float, Field(gt=0)] = 0.33
    """The second stage's peak rate, as a share of --lr. At the full rate, inferred labels drift."""
    proposals: Literal["greedy", "sampled"] = "greedy"
    """Greedy is as published. Only sampled proposals make the chain converge to the posterior."""
