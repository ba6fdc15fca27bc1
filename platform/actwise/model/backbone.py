"""The interface between recipes and architectures: a transformer over packed tokens."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from actwise.batches.layouts import MAX_TURNS, WINDOW_TURNS
from actwise.batches.packing import SLOT, Pack
from actwise.model.attention import AttentionMask, PositionBias, attend, attention_dtype
from actwise.model.hardware.devices import pad_rows, product_dtype
from actwise.model.hardware.kernels import PLAIN, Kernels
from actwise.model.lm_head import Candidates, sampled_nll, summed_nll, token_nll
from actwise.model.spec import ModelSpec

# Adam moves a weight by about the learning rate each step. That suits weights of 0.02, and is
# too slow for a bias of a few nats, so the bias is stored this much smaller.
TURN_BIAS_SCALE = 20.0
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
    roles: nn.Embedding | None
    turns: nn.Embedding | None
    turn_bias: nn.Parameter | None
    output_tokens: Tensor | None
    """The tokens that it can write, if not all."""
    head_rows: Tensor
    """[vocabulary]: each token's row in `head()`."""
    token_prior: Tensor
    """A fixed bias of the logits: each token's log-frequency, or else zeros."""
    candidates: Candidates | None = None
    """While set, training takes a sampled softmax over these tokens."""
    sparse_gradients = True
    """A CPU adds the input's sparse gradient to the LM head's dense one faster than it fills and
    adds a second dense one. ZeRO 2 and 3 take only dense ones."""
    recomputes = False
    """Whether the backward pass computes each layer's activations again, to save memory."""
    drops_attention = False
    """Whether dropout also applies to self-attention's probabilities."""
    training_kernels = PLAIN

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

    def add_dialog_inputs(self, spec: ModelSpec, std: float) -> None:
        """What tells an encoder who spoke, and how long ago."""
        config = self.config
        self.roles = new_embedding(2, config.hidden_size, std) if config.is_encoder else None
        has_turns = spec.layout == "turn"
        self.turns = new_embedding(MAX_TURNS + 1, config.hidden_size, std) if has_turns else None
        self.turn_bias = None
        if spec.layout == "dialog" and not config.has_rotary_positions:
            # Replies share their history here, so a turn's age cannot be an input embedding.
            slopes = 2.0 ** (-4 * torch.arange(config.num_heads) / max(1, config.num_heads - 1))
            bias = -slopes[:, None] * torch.arange(WINDOW_TURNS + 1).log1p() * 2
            self.turn_bias = nn.Parameter(bias / TURN_BIAS_SCALE)

    def with_dialog_inputs(
        self, x: Tensor, tokens: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        if self.roles is not None:
            x = x + self.roles(roles.clamp(max=1))
        if self.turns is not None:
            x = x + self.turns(turns)
        x = torch.where(tokens[:, None] == SLOT, self.slot, x)
        return x if added is None else x + added

    @abstractmethod
    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        """The first layer's input. `added` holds a further vector for each token."""

    @abstractmethod
    def run_layers(
        self,
        x: Tensor,
        positions: Tensor,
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

    @property
    def kernels(self) -> Kernels:
        """Scoring and decoding are too brief to repay compiling."""
        return self.training_kernels if self.training and torch.is_grad_enabled() else PLAIN

    @property
    def can_flex(self) -> bool:
        """FlexAttention has no dropout, and no backward pass on a CPU."""
        return self.token_prior.is_cuda and not self.drops_attention

    def call_layer(self, layer: Callable[..., Tensor], *arguments: Any) -> Tensor:
        if self.recomputes and torch.is_grad_enabled():
            return checkpoint(layer, *arguments, use_reentrant=False)
        return layer(*arguments)

    def bias_by_turn(self) -> Tensor | None:
        """[heads, distances]: an attention bias by how many turns back a key lies."""
        return None if self.turn_bias is None else self.turn_bias * TURN_BIAS_SCALE

    def position_bias(self, layer: int, max_position: int) -> PositionBias | None:
        return None

    def tables(self) -> list[nn.Parameter]:
        """The input embeddings, and the output embeddings if they are others."""
        return [cast(nn.Parameter, self.tokens.weight)]

    def shared_weights(self) -> list[nn.Parameter]:
        """Those that are read outside their own module's forward, which ZeRO 3 must be told."""
        return [*self.parameters(recurse=False), cast(nn.Parameter, self.tokens.weight)]

    def output_table(self) -> Tensor:
        return self.tables()[-1]

    def take(self, stored: Mapping[str, Tensor]) -> None:
        """Start from what fits of these weights. A table may have more rows than they do."""
        copy_fitting(dict(self.named_parameters()), stored)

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
        positions, indices = pack.positions, pack.output_indices
        if not memories:
            x, positions, indices = pad_rows(x), pad_rows(positions), pad_rows(indices)
        attentions = attentions or self.attentions(pack, dropout_rate)
        x = self.run_layers(x, positions, attentions, indices, dropout_rate, memories)
        parts = x[: len(pack.output_indices)].split(list(pack.output_counts.values()))
        return dict(zip(pack.output_counts, parts))

    def attentions(self, pack: Pack[Tensor], dropout_rate: float) -> list[Attention]:
        """One for each layer."""
        return self.masked_attentions(pack, dropout_rate)

    def masked_attentions(
        self, pack: Pack[Tensor], dropout_rate: float, outputs_only: bool = False
    ) -> list[Attention]:
        """The queries are all of the pack's tokens, or its output tokens."""
        heads, turn_bias = self.config.num_heads, self.bias_by_turn()

        def flex(window: Any) -> Attention:
            from actwise.model.flex import FlexAttention

            queries = pack.output_indices if outputs_only else slice(None)
            return FlexAttention.of(pack, queries, heads, turn_bias, window and window.size)

        def padded(position_bias: PositionBias | None) -> Attention:
            dtype = attention_dtype(
                product_dtype(self.slot), pack.tokens.device, self.config.is_deep
            )
            blocks = pack.last if outputs_only else pack.inner
            mask = AttentionMask.of(
                blocks, pack.turns, turn_bias, dtype, pack.positions, position_bias
            )
            rate = dropout_rate if self.drops_attention else 0.0
            # Its blocks differ in each pack, so a compiled layer leaves it out.
            kernel = torch.compiler.disable(attend) if self.kernels.compiled_layers else attend
            return functools.partial(kernel, mask=mask, heads=heads, dropout_rate=rate)

        # Layers with the same bias share a mask.
        attention = functools.cache(
            flex if self.kernels.flex_attention and self.can_flex else padded
        )
        layers = range(self.config.num_layers)
        return [attention(self.position_bias(layer, pack.max_position)) for layer in layers]

    def head(self) -> Tensor:
        """The output embedding of each token that can be written."""
        table = self.output_table()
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
        words = len(self.candidates.tokens if self.candidates else self.head_bias())
        return self.layer_flops(pack) + 6 * self.config.hidden_size * predicted_tokens * words

    @abstractmethod
    def layer_flops(self, pack: Pack[Tensor]) -> int: ...


def new_embedding(count: int, size: int, std: float = 0.02) -> nn.Embedding:
    return nn.Embedding(count, size, _weight=torch.empty(count, size).normal_(std=std))


def copy_fitting(weights: Mapping[str, Tensor], stored: Mapping[str, Tensor]) -> None:
    for name, weight in weights.items():
        if name in stored and stored[name].shape[1:] == weight.shape[1:]:
            weight.data[: len(stored[name])] = stored[name][: len(weight)]
