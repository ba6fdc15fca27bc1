"""Estimates a worker's memory, and chooses the fastest way of training that fits."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from actwise.model.lm_head import GPU_ROWS
from actwise.model.spec import BackboneConfig

ZERO_3_WINDOW = 1 << 26
"""About how many parameters ZeRO 3 keeps gathered, and updates, at one time."""
_USABLE_SHARE = 0.85
"""The rest of a device is left for fragmentation and communication."""
_RUNTIME_BYTES = 0.8e9
_FEWEST_TOKENS, _EFFICIENT_TOKENS, _MOST_TOKENS = 1024, 4096, 1 << 16
_LARGE_MODEL = 3e8
"""From so many parameters on, the weights are held in bf16 where the hardware has it."""


@dataclass(frozen=True)
class Strategy:
    """None of it changes the objective. Each field is a setting of the same name."""

    zero: int = 0
    bf16_weights: bool = False
    offload: bool = False
    activation_checkpointing: bool = False
    micro_tokens: int = _FEWEST_TOKENS


@dataclass(frozen=True)
class Workload:
    config: BackboneConfig
    parameters: int
    trained_parameters: int
    precision: str
    workers: int
    on_gpu: bool = True

    def bytes_needed(self, strategy: Strategy) -> float:
        return self._fixed_bytes(strategy) + strategy.micro_tokens * self._token_bytes(strategy)

    def plan(self, device_bytes: float, stated: Mapping[str, Any]) -> Strategy:
        """The first strategy that leaves room for an efficient micro-batch, or else the leanest."""
        wanted = _EFFICIENT_TOKENS if self.on_gpu else cpu_tokens(self.config)
        for strategy in self._strategies(stated):
            free = _USABLE_SHARE * device_bytes - self._fixed_bytes(strategy)
            tokens = int(free // self._token_bytes(strategy))
            if tokens >= stated.get("micro_tokens", wanted):
                break
        tokens = max(_FEWEST_TOKENS, min(tokens, _MOST_TOKENS if self.on_gpu else wanted))
        return dataclasses.replace(strategy, micro_tokens=stated.get("micro_tokens", tokens))

    def _strategies(self, stated: Mapping[str, Any]) -> Iterator[Strategy]:
        """Fastest first."""
        is_large = self.parameters >= _LARGE_MODEL or bool(self.config.lora_rank)
        bf16_weights = stated.get("bf16_weights", is_large and self.precision == "bf16")
        options: dict[str, Any] = {
            "offload": [False, True] if self.on_gpu else [False],
            "activation_checkpointing": [False, True],
            "zero": range(1, stated.get("max_zero", 3) + 1),
        }
        choices = ([stated[name]] if name in stated else some for name, some in options.items())
        # ZeRO 3 gathers the weights for each micro-batch, and runs no compiled layers.
        ranked = sorted(itertools.product(*choices), key=lambda c: (c[0], c[2] == 3))
        for offload, checkpointing, zero in ranked:
            # One worker has nothing to partition. It needs ZeRO only for a master copy.
            zero = max(zero if self.workers > 1 else 0, int(bf16_weights or offload))
            yield Strategy(zero, bf16_weights, offload, checkpointing)

    def _fixed_bytes(self, strategy: Strategy) -> float:
        size, trained = 2 if strategy.bf16_weights else 4, self.trained_parameters
        optimizer, gradients, weights = (
            self.workers if strategy.zero >= n else 1 for n in (1, 2, 3)
        )
        total = size * (self.parameters / weights + trained / gradients)
        if not (strategy.offload and self.on_gpu):
            # Adam's two moments, and under ZeRO the fp32 weights and gradients that it updates.
            own = trained / optimizer
            gradients_at_once = min(own, ZERO_3_WINDOW) if strategy.zero == 3 else own
            total += 8 * own + (4 * (own + gradients_at_once) if strategy.zero else 0)
        if self.precision == "bf16" and not strategy.bf16_weights:
            total += 2 * self.parameters  # Autocast's copies.
        table = self.config.vocab_size * self.config.hidden_size
        total += table * (2 + size + (2 * size if strategy.zero == 3 else 0))  # The LM head's.
        logits = 4 * self.config.vocab_size * (GPU_ROWS if self.on_gpu else 512)
        return total + logits + _RUNTIME_BYTES

    def _token_bytes(self, strategy: Strategy) -> float:
        config, scale = self.config, 1 if self.precision == "bf16" else 2
        layer = scale * (44 * config.hidden_size + 8 * config.intermediate_size)
        attention_bias = 12 * config.num_heads * 768
        if strategy.activation_checkpointing:
            return layer + 4 * config.num_layers * config.hidden_size + attention_bias
        return config.num_layers * layer + attention_bias


def cpu_tokens(config: BackboneConfig) -> int:
    """Enough for matrix products to run at full speed, and few enough to stay near the cache."""
    return max(_FEWEST_TOKENS, (1 << 20) // config.hidden_size)
