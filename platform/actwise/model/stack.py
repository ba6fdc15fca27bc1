"""The transformer stack, over one flat run of rows."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import LAYOUTS, MAX_TURNS, WINDOW_TURNS
from actwise.batches.packing import SLOT, Pack
from actwise.model.attention import Sight, attend
from actwise.model.devices import product_dtype
from actwise.model.dropout import add_dropped, dropout
from actwise.model.spec import ModelSpec, Shape

# Adam moves a weight by about the learning rate each step. That suits weights of 0.02, and is
# too slow for a bias of a few nats, so the bias is stored this much smaller.
TURN_BIAS_SCALE = 20.0


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.up = nn.Linear(shape.width, shape.hidden)
        self.down = nn.Linear(shape.hidden, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)

    def forward(self, x: Tensor, rows: Tensor | None, sight: Sight, rate: float) -> Tensor:
        """The next state of `rows`, or of all rows."""
        keys_values = self.key_value(x)
        if rows is not None:
            x = x.index_select(0, rows)
        return self.mix(x, attend(self.query(x), keys_values, sight, self.heads, rate), rate)

    def mix(self, x: Tensor, attended: Tensor, rate: float) -> Tensor:
        """All that follows attention. Only its number of rows varies, so it compiles once."""
        x = self.attention_norm(add_dropped(x, self.out(attended), rate))
        hidden = dropout(F.gelu(self.up(x)), rate)
        mixed: Tensor = self.norm(add_dropped(x, self.down(hidden), rate))
        return mixed


class Stack(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        shape = self.shape = spec.shape
        self.tokens = nn.Embedding(shape.vocabulary, shape.width)
        self.positions = nn.Embedding(shape.positions, shape.width)
        self.roles = nn.Embedding(2, shape.width)
        self.slot = nn.Parameter(torch.zeros(shape.width))
        self.turns = self.turn_bias = None
        if LAYOUTS[spec.layout].shares_history:
            # Ages counted back from a reply differ for each reply, so they go into attention.
            slopes = 2.0 ** -torch.linspace(0, 4, shape.heads)
            bias = -slopes[:, None] * torch.arange(WINDOW_TURNS + 1).log1p() * 2
            self.turn_bias = nn.Parameter(bias / TURN_BIAS_SCALE)
        else:
            self.turns = nn.Embedding(MAX_TURNS + 1, shape.width)
            nn.init.normal_(self.turns.weight, std=0.02)
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))

    def forward(self, pack: Pack[Tensor], rate: float = 0.0) -> dict[str, Tensor]:
        """The final states of the rows that are read, by name. `rate` is the dropout."""
        # The vocabulary head gives the table a dense gradient. A CPU adds these few rows to that
        # faster than it fills and adds a second one.
        self.tokens.sparse = pack.tokens.is_cpu
        x = self.tokens(pack.tokens.clamp(min=0)) + self.positions(pack.positions)
        x = x + self.roles(pack.roles)
        if self.turns is not None:
            x = x + self.turns(pack.turns)
        x = self.norm(torch.where(pack.tokens[:, None] == SLOT, self.slot, x))

        dtype = product_dtype(x)
        bias = None if self.turn_bias is None else self.turn_bias * TURN_BIAS_SCALE
        *inner, last = self.layers
        sight = Sight.of(pack.inner, pack.turns, bias, dtype)
        for layer in inner:
            x = layer(x, None, sight, rate)
        x = last(x, pack.read_rows, Sight.of(pack.last, pack.turns, bias, dtype), rate)
        return dict(zip(pack.read_counts, x.split(list(pack.read_counts.values()))))

    def compile_layers(self) -> None:
        for layer in self.layers:
            layer.mix = torch.compile(layer.mix, dynamic=True)  # type: ignore[assignment,arg-type]

    def flops(self, pack: Pack[Tensor], predicted_tokens: int) -> int:
        """The arithmetic that a forward and backward pass need: no padding, no masked pair."""
        width, inner = self.shape.width, self.shape.layers - 1
        rows, reads = len(pack.tokens), len(pack.read_rows)
        weights = rows * self.shape.layers * 2 * width
        weights += (rows * inner + reads) * 2 * (width + self.shape.hidden)
        pairs = 2 * (inner * pack.seen_pairs[0] + pack.seen_pairs[1])
        return 6 * width * (weights + pairs + predicted_tokens * self.shape.vocabulary)
