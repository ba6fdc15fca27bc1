"""The native backbone: BERT and GPT-2, with a last layer that computes only the output tokens."""

from collections.abc import Callable, Mapping, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import MAX_TURNS, WINDOW_TURNS
from actwise.batches.packing import SLOT
from actwise.model.backbone import Attention, Backbone, Memory
from actwise.model.dropout import add_dropped, dropout
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.model.weights import from_transformers

# Adam moves a weight by about the learning rate each step. That suits weights of 0.02, and is
# too slow for a bias of a few nats, so the bias is stored this much smaller.
TURN_BIAS_SCALE = 20.0
Norm = Callable[[Tensor], Tensor]


class Layer(nn.Module):
    """BERT normalises after each residual block, and GPT-2 before it."""

    def __init__(self, config: BackboneConfig) -> None:
        super().__init__()
        hidden = config.hidden_size
        self.is_pre_norm = config.family == "gpt2"
        self.query = nn.Linear(hidden, hidden)
        self.key_value = nn.Linear(hidden, 2 * hidden)
        self.out = nn.Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden, config.norm_eps)
        self.up = nn.Linear(hidden, config.intermediate_size)
        self.down = nn.Linear(config.intermediate_size, hidden)
        self.norm = nn.LayerNorm(hidden, config.norm_eps)

    def forward(
        self, x: Tensor, indices: Tensor | None, attention: Attention, dropout_rate: float
    ) -> Tensor:
        """The next states at `indices`, or of all tokens."""
        normed = self.pre_norm(self.attention_norm, x)
        keys_values = self.key_value(normed)
        if indices is not None:
            x = x.index_select(0, indices)
            normed = normed.index_select(0, indices) if self.is_pre_norm else x
        return self.after_attention(x, attention(self.query(normed), keys_values), dropout_rate)

    def self_attention(self, normed: Tensor, attention: Attention) -> Tensor:
        attended: Tensor = self.out(attention(self.query(normed), self.key_value(normed)))
        return attended

    def after_attention(self, x: Tensor, attended: Tensor, dropout_rate: float) -> Tensor:
        """Only its number of tokens varies, so it compiles once."""
        x = self.residual(self.attention_norm, x, self.out(attended), dropout_rate)
        return self.mlp_block(x, dropout_rate)

    def mlp_block(self, x: Tensor, dropout_rate: float) -> Tensor:
        hidden = self.up(self.pre_norm(self.norm, x))
        if self.is_pre_norm:
            hidden = F.gelu(hidden, approximate="tanh")
        else:
            hidden = dropout(F.gelu(hidden), dropout_rate)
        return self.residual(self.norm, x, self.down(hidden), dropout_rate)

    def pre_norm(self, norm: Norm, x: Tensor) -> Tensor:
        return norm(x) if self.is_pre_norm else x

    def residual(self, norm: Norm, x: Tensor, branch: Tensor, dropout_rate: float) -> Tensor:
        x = add_dropped(x, branch, dropout_rate)
        return x if self.is_pre_norm else norm(x)


class Stack(Backbone):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        config, hidden = spec.config, spec.config.hidden_size
        self.tokens = _embedding(config.vocab_size, hidden)
        self.positions = _embedding(config.max_positions, hidden)
        self.roles = _embedding(2, hidden) if config.is_encoder else None
        self.turns = _embedding(MAX_TURNS + 1, hidden) if spec.layout == "turn" else None
        self.turn_bias = None
        if spec.layout == "dialog":
            # Replies share their history here, so a turn's age cannot be an input embedding.
            slopes = 2.0 ** -torch.linspace(0, 4, config.num_heads)
            bias = -slopes[:, None] * torch.arange(WINDOW_TURNS + 1).to(slopes).log1p() * 2
            self.turn_bias = nn.Parameter(bias / TURN_BIAS_SCALE)
        self.norm = nn.LayerNorm(hidden, config.norm_eps)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_layers))

    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        # The LM head gives the table a dense gradient. A CPU adds a sparse one to that faster
        # than it fills and adds a second dense one.
        self.tokens.sparse = tokens.is_cpu
        x = self.tokens(tokens.clamp(min=0)) + self.positions(positions)
        if self.roles is not None:
            x = x + self.roles(roles.clamp(max=1))
        if self.turns is not None:
            x = x + self.turns(turns)
        x = torch.where(tokens[:, None] == SLOT, self.slot, x)
        x = x if added is None else x + added
        embedded: Tensor = self.norm(x) if self.config.is_encoder else x
        return embedded

    def run_layers(
        self,
        x: Tensor,
        attentions: Sequence[Attention],
        output_indices: Tensor | None,
        dropout_rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        for layer, attention in zip(self.layers, attentions):
            indices = output_indices if layer is self.layers[-1] else None
            x = layer(x, indices, attention, dropout_rate)
        return self.final_norm(x)

    def final_norm(self, x: Tensor) -> Tensor:
        normed: Tensor = x if self.config.is_encoder else self.norm(x)
        return normed

    def bias_by_turn(self) -> Tensor | None:
        return None if self.turn_bias is None else self.turn_bias * TURN_BIAS_SCALE

    def pretrained_weights(
        self, stored: Mapping[str, Tensor], first_token: int
    ) -> dict[str, Tensor]:
        return from_transformers(self, stored, first_token)

    def compile_layers(self) -> None:
        for layer in self.layers:
            layer.after_attention = torch.compile(layer.after_attention, dynamic=True)  # type: ignore[assignment,arg-type]


def _embedding(count: int, size: int) -> nn.Embedding:
    return nn.Embedding(count, size, _weight=torch.empty(count, size).normal_(std=0.02))
