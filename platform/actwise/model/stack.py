"""The transformer stack, over one flat run of rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from actwise.batches.layouts import MAX_TURNS, WINDOW_TURNS
from actwise.batches.packing import SLOT, Pack, Plan
from actwise.model.attention import Sight, attend
from actwise.model.devices import pad_rows, product_dtype
from actwise.model.dropout import add_dropped, dropout
from actwise.model.spec import ModelSpec, Shape
from actwise.model.vocabulary import Candidates, sampled_nll, summed_nll, token_nll

# Adam moves a weight by about the learning rate each step. That suits weights of 0.02, and is
# too slow for a bias of a few nats, so the bias is stored this much smaller.
TURN_BIAS_SCALE = 20.0

Look = Callable[[Tensor, Tensor], Tensor]
"""Attention, from queries and from keys and values: over a pack, or over a cache."""


class Memory(Protocol):
    """Another stack's states, for layers that attend to them."""

    present: Tensor
    """[queries, 1]: 0 for those that have none of it."""

    def look(self, layer: int, key_value: nn.Module, queries: Tensor) -> Tensor: ...

    def keep(self, rows: Tensor) -> None: ...


class Layer(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.norms_first = shape.family == "gpt2"
        self.query = nn.Linear(shape.width, shape.width)
        self.key_value = nn.Linear(shape.width, 2 * shape.width)
        self.out = nn.Linear(shape.width, shape.width)
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.up = nn.Linear(shape.width, shape.hidden)
        self.down = nn.Linear(shape.hidden, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)

    def forward(self, x: Tensor, rows: Tensor | None, look: Look, rate: float) -> Tensor:
        """The next state of `rows`, or of all rows."""
        seen = self.before(self.attention_norm, x)
        keys_values = self.key_value(seen)
        if rows is not None:
            x = x.index_select(0, rows)
            seen = seen.index_select(0, rows) if self.norms_first else x
        return self.mix(x, look(self.query(seen), keys_values), rate)

    def own_attention(self, seen: Tensor, look: Look) -> Tensor:
        attended: Tensor = self.out(look(self.query(seen), self.key_value(seen)))
        return attended

    def mix(self, x: Tensor, attended: Tensor, rate: float) -> Tensor:
        """All that follows attention. Only its number of rows varies, so it compiles once."""
        return self.feed(self.after(self.attention_norm, x, self.out(attended), rate), rate)

    def feed(self, x: Tensor, rate: float) -> Tensor:
        hidden = self.up(self.before(self.norm, x))
        if self.norms_first:
            hidden = F.gelu(hidden, approximate="tanh")
        else:
            hidden = dropout(F.gelu(hidden), rate)
        return self.after(self.norm, x, self.down(hidden), rate)

    def before(self, norm: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
        return norm(x) if self.norms_first else x

    def after(
        self, norm: Callable[[Tensor], Tensor], x: Tensor, change: Tensor, rate: float
    ) -> Tensor:
        x = add_dropped(x, change, rate)
        return x if self.norms_first else norm(x)


class Stack(nn.Module):
    outputs: Tensor | None
    places: Tensor
    token_prior: Tensor
    """A fixed bias of the logits: each token's log-frequency, or else zeros."""
    candidates: Candidates | None = None
    """While set, training takes a sampled softmax over these tokens."""

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        shape = self.shape = spec.shape
        self.is_bert = shape.family == "bert"
        self.tokens = _table(shape.vocabulary, shape.width)
        self.positions = _table(shape.positions, shape.width)
        self.roles = _table(2, shape.width) if self.is_bert else None
        self.slot = nn.Parameter(torch.zeros(shape.width))
        self.turns = _table(MAX_TURNS + 1, shape.width) if spec.layout == "turn" else None
        self.turn_bias = None
        if spec.layout == "dialog":
            # Ages counted back from a reply differ for each reply, so they go into attention.
            slopes = 2.0 ** -torch.linspace(0, 4, shape.heads)
            bias = -slopes[:, None] * torch.arange(WINDOW_TURNS + 1).log1p() * 2
            self.turn_bias = nn.Parameter(bias / TURN_BIAS_SCALE)
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.layers))

        outputs = torch.tensor(spec.outputs) if spec.outputs else None
        places = torch.arange(shape.vocabulary)
        if outputs is not None:
            places = torch.zeros_like(places).index_put((outputs,), torch.arange(len(outputs)))
        self.register_buffer("outputs", outputs, persistent=False)
        self.register_buffer("places", places, persistent=False)
        self.register_buffer("token_prior", torch.zeros(shape.vocabulary), spec.has_token_prior)

    def forward(
        self,
        pack: Pack[Tensor],
        rate: float = 0.0,
        added: Tensor | None = None,
        looks: Sequence[Look] | None = None,
        memories: Sequence[Memory] = (),
    ) -> dict[str, Tensor]:
        """The final states of the rows that are read, by name.

        `rate` is the dropout, and `added` holds a further input vector for each row.
        """
        x = self.embed(pack.tokens, pack.positions, pack.roles, pack.turns, added)
        read_rows = pack.read_rows
        if not memories:
            x, read_rows = pad_rows(x), pad_rows(read_rows)
        x = self.through(x, looks or self.looks(pack, rate), read_rows, rate, memories)
        parts = x[: len(pack.read_rows)].split(list(pack.read_counts.values()))
        return dict(zip(pack.read_counts, parts))

    def embed(
        self, tokens: Tensor, positions: Tensor, roles: Tensor, turns: Tensor, added: Tensor | None
    ) -> Tensor:
        # The vocabulary head gives the table a dense gradient. A CPU adds these few rows to that
        # faster than it fills and adds a second one.
        self.tokens.sparse = tokens.is_cpu
        x = self.tokens(tokens.clamp(min=0)) + self.positions(positions)
        if self.roles is not None:
            x = x + self.roles(roles.clamp(max=1))
        if self.turns is not None:
            x = x + self.turns(turns)
        x = torch.where(tokens[:, None] == SLOT, self.slot, x)
        x = x if added is None else x + added
        embedded: Tensor = self.norm(x) if self.is_bert else x
        return embedded

    def looks(self, pack: Pack[Tensor], rate: float) -> list[Look]:
        """Each layer's attention."""
        inner = self.look(pack, pack.inner, rate)
        return [*[inner] * (len(self.layers) - 1), self.look(pack, pack.last, rate)]

    def look(self, pack: Pack[Tensor], plan: Plan[Tensor], rate: float) -> Look:
        sight = Sight.of(
            plan, pack.turns, self.bias_by_turn(), product_dtype(self.positions.weight)
        )
        return functools.partial(attend, sight=sight, heads=self.shape.heads, rate=rate)

    def through(
        self,
        x: Tensor,
        looks: Sequence[Look],
        rows: Tensor | None,
        rate: float,
        memories: Sequence[Memory] = (),
    ) -> Tensor:
        for layer, look in zip(self.layers, looks):
            x = layer(x, rows if layer is self.layers[-1] else None, look, rate)
        return self.finish(x)

    def finish(self, x: Tensor) -> Tensor:
        finished: Tensor = x if self.is_bert else self.norm(x)
        return finished

    def bias_by_turn(self) -> Tensor | None:
        return None if self.turn_bias is None else self.turn_bias * TURN_BIAS_SCALE

    def head(self) -> Tensor:
        """The vector of each token that can be written. `places` gives a token's row in it."""
        table = self.tokens.weight
        return table if self.outputs is None else table.index_select(0, self.outputs)

    def head_bias(self) -> Tensor:
        return self.token_prior if self.outputs is None else self.token_prior[self.outputs]

    def logits(self, states: Tensor) -> Tensor:
        """[rows, tokens that can be written]"""
        return states @ self.head().T + self.head_bias()

    def summed_nll(self, states: Tensor, labels: Tensor) -> Tensor:
        if self.training and self.candidates:
            return sampled_nll(
                states, self.tokens.weight, labels, self.token_prior, self.candidates
            )
        return summed_nll(states, self.head(), self.places[labels], self.head_bias())

    def token_nll(self, states: Tensor, labels: Tensor, barred: Tensor | None = None) -> Tensor:
        return token_nll(states, self.head(), self.places[labels], self.head_bias(), barred)

    def start_as(self, other: Stack) -> None:
        self.load_state_dict(other.state_dict(), strict=False)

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
        words = self.shape.vocabulary if self.outputs is None else len(self.outputs)
        words = len(self.candidates.tokens) if self.candidates else words
        return 6 * width * (weights + pairs + predicted_tokens * words)


def _table(rows: int, width: int) -> nn.Embedding:
    return nn.Embedding(rows, width, _weight=torch.empty(rows, width).normal_(std=0.02))
