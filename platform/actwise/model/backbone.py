"""The interface between recipes and architectures: a transformer over packed tokens."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor, nn

from actwise.batches.packing import BlockMask, Pack
from actwise.model.attention import AttentionMask, attend
from actwise.model.devices import pad_rows, product_dtype
from actwise.model.lm_head import Candidates, sampled_nll, summed_nll, token_nll
from actwise.model.spec import ModelSpec

Attention = Callable[[Tensor, Tensor], Tensor]
"""From queries, and keys joined with values, to the attended values: over a pack or a KV cache."""


class Memory(Protocol):
    """Another backbone's states, for cross-attention."""

    present: Tensor
    """[queries, 1]: 0 for those whose sequence has no such states."""

    def attention(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor: ...

    def keep(self, rows: Tensor) -> None: ...


class Backbone(nn.Module, ABC):
    """An architecture supplies `embed` and `run_layers`. Masks and the LM head are shared."""

    tokens: nn.Embedding
    output_tokens: Tensor | None
    """The tokens that it can write, if not all."""
    head_rows: Tensor
    """[vocabulary]: each token's row in `head()`."""
    token_prior: Tensor
    """A fixed bias of the logits: each token's log-frequency, or else zeros."""
    candidates: Candidates | None = None
    """While set, training takes a sampled softmax over these tokens."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        config = self.config = spec.config
        self.slot = nn.Parameter(torch.zeros(config.hidden_size))
        outputs = torch.tensor(spec.outputs) if spec.outputs else None
        rows = torch.arange(config.vocab_size)
        if outputs is not None:
            rows = torch.zeros_like(rows).index_put((outputs,), torch.arange(len(outputs)))
        self.register_buffer("output_tokens", outputs, persistent=False)
        self.register_buffer("head_rows", rows, persistent=False)
        self.register_buffer("token_prior", torch.zeros(config.vocab_size), spec.has_token_prior)

    @abstractmethod
    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        """The first layer's input. `added` holds a further vector for each token."""

    @abstractmethod
    def run_layers(
        self,
        x: Tensor,
        attentions: Sequence[Attention],
        output_indices: Tensor | None,
        dropout_rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        """The final states at `output_indices`, or of all tokens."""

    @abstractmethod
    def pretrained_weights(
        self, stored: Mapping[str, Tensor], first_token: int
    ) -> dict[str, Tensor]:
        """A Transformers checkpoint under its own names. The slot starts as `first_token`."""

    @abstractmethod
    def compile_layers(self) -> None: ...

    def bias_by_turn(self) -> Tensor | None:
        """[heads, distances]: an attention bias by how many turns back a key lies."""
        return None

    def forward(
        self,
        pack: Pack[Tensor],
        dropout_rate: float = 0.0,
        added: Tensor | None = None,
        attentions: Sequence[Attention] | None = None,
        memories: Sequence[Memory] = (),
    ) -> dict[str, Tensor]:
        """The final states of the pack's output tokens, by name."""
        x = self.embed(pack.tokens, pack.positions, pack.roles, pack.turns, added)
        indices = pack.output_indices
        if not memories:
            x, indices = pad_rows(x), pad_rows(indices)
        attentions = attentions or self.attentions(pack, dropout_rate)
        x = self.run_layers(x, attentions, indices, dropout_rate, memories)
        parts = x[: len(pack.output_indices)].split(list(pack.output_counts.values()))
        return dict(zip(pack.output_counts, parts))

    def attentions(self, pack: Pack[Tensor], dropout_rate: float) -> list[Attention]:
        """One for each layer. The last layer's queries are the output tokens alone."""
        inner = self.attention(pack, pack.inner, dropout_rate)
        last = self.attention(pack, pack.last, dropout_rate)
        return [*[inner] * (self.config.num_layers - 1), last]

    def attention(
        self, pack: Pack[Tensor], block_mask: BlockMask[Tensor], dropout_rate: float
    ) -> Attention:
        mask = AttentionMask.of(
            block_mask, pack.turns, self.bias_by_turn(), product_dtype(self.slot)
        )
        heads = self.config.num_heads
        return functools.partial(attend, mask=mask, heads=heads, dropout_rate=dropout_rate)

    def head(self) -> Tensor:
        """The output embedding of each token that can be written."""
        table = self.tokens.weight
        return table if self.output_tokens is None else table.index_select(0, self.output_tokens)

    def head_bias(self) -> Tensor:
        prior = self.token_prior
        return prior if self.output_tokens is None else prior[self.output_tokens]

    def logits(self, states: Tensor) -> Tensor:
        """[states, tokens that can be written]"""
        return states @ self.head().T + self.head_bias()

    def summed_nll(self, states: Tensor, labels: Tensor) -> Tensor:
        if self.training and self.candidates:
            return sampled_nll(states, self.head(), labels, self.token_prior, self.candidates)
        return summed_nll(states, self.head(), self.head_rows[labels], self.head_bias())

    def token_nll(self, states: Tensor, labels: Tensor, suppressed: Tensor | None = None) -> Tensor:
        return token_nll(states, self.head(), self.head_rows[labels], self.head_bias(), suppressed)

    def flops(self, pack: Pack[Tensor], predicted_tokens: int) -> int:
        """The arithmetic that a forward and backward pass need: no padding, no masked pair."""
        config, tokens = self.config, len(pack.tokens)
        hidden, inner_layers = config.hidden_size, config.num_layers - 1
        keys_values = tokens * config.num_layers * 2 * hidden
        queries = tokens * inner_layers + len(pack.output_indices)
        other_weights = queries * 2 * (hidden + config.intermediate_size)
        pairs = 2 * (inner_layers * pack.attended_pairs[0] + pack.attended_pairs[1])
        words = len(self.candidates.tokens if self.candidates else self.head_bias())
        return 6 * hidden * (keys_values + other_weights + pairs + predicted_tokens * words)
