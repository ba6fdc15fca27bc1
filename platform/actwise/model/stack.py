"""The native backbone: BERT and GPT-2, with a last layer that computes only the output tokens."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.packing import Pack
from actwise.model.backbone import Attention, Backbone, Memory, new_embedding
from actwise.model.dropout import add_dropped, dropout
from actwise.model.hardware.kernels import compiled
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.model.weights import from_transformers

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
        attended = self.out(attention(self.query(normed), keys_values))
        x = self.residual(self.attention_norm, x, attended, dropout_rate)
        return self.mlp_block(x, dropout_rate)

    def self_attention(self, normed: Tensor, attention: Attention) -> Tensor:
        attended: Tensor = self.out(attention(self.query(normed), self.key_value(normed)))
        return attended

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
        self.tokens = new_embedding(config.vocab_size, hidden)
        self.positions = new_embedding(config.max_positions, hidden)
        self.add_dialog_inputs(spec, std=0.02)
        self.norm = nn.LayerNorm(hidden, config.norm_eps)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_layers))

    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        self.tokens.sparse = self.sparse_gradients and tokens.is_cpu
        x = self.tokens(tokens.clamp(min=0)) + self.positions(positions)
        x = self.with_dialog_inputs(x, tokens, roles, turns, added)
        embedded: Tensor = self.norm(x) if self.config.is_encoder else x
        return embedded

    def run_layers(
        self,
        x: Tensor,
        positions: Tensor,
        attentions: Sequence[Attention],
        output_indices: Tensor | None,
        dropout_rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        for layer, attention in zip(self.layers, attentions):
            indices = output_indices if layer is self.layers[-1] else None
            run = partial(compiled(Layer.forward), layer) if self.kernels.compiled_layers else layer
            x = self.call_layer(run, x, indices, attention, dropout_rate)
        return self.final_norm(x)

    def final_norm(self, x: Tensor) -> Tensor:
        normed: Tensor = x if self.config.is_encoder else self.norm(x)
        return normed

    def attentions(self, pack: Pack[Tensor], dropout_rate: float) -> list[Attention]:
        """The last layer's queries are the output tokens alone."""
        inner = self.masked_attentions(pack, dropout_rate)
        return [*inner[:-1], self.masked_attentions(pack, dropout_rate, outputs_only=True)[-1]]

    def layer_flops(self, pack: Pack[Tensor]) -> int:
        config, tokens = self.config, len(pack.tokens)
        hidden, inner_layers = config.hidden_size, config.num_layers - 1
        keys_values = tokens * config.num_layers * 2 * hidden
        queries = tokens * inner_layers + len(pack.output_indices)
        other_weights = queries * 2 * (hidden + config.intermediate_size)
        pairs = 2 * (inner_layers * pack.attended_pairs[0] + pack.attended_pairs[1])
        return 6 * hidden * (keys_values + other_weights + pairs)

    def pretrained_weights(
        self, stored: Mapping[str, Tensor], first_token: int
    ) -> dict[str, Tensor]:
        return from_transformers(self, stored, first_token)
