"""How a step is carried out on a device: its precision, and the size of its micro-batches."""

from dataclasses import dataclass, field

import torch
from torch import nn

from actwise.model.devices import best_precision
from actwise.model.lm_head import GPU_ROWS
from actwise.model.spec import BackboneConfig

_MOST_GPU_TOKENS = 1 << 16  # More gains no speed.


@dataclass(frozen=True)
class Compute:
    """None of it changes the objective."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    micro_tokens: int = 2048

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self.precision == "bf16")


def choose_compute(
    model: nn.Module,
    device: torch.device,
    precision: str | None = None,
    micro_tokens: int | None = None,
) -> Compute:
    precision, config = precision or best_precision(device), model.get_submodule("stack").config
    assert isinstance(config, BackboneConfig)
    if micro_tokens is None and device.type == "cuda":
        # The GPU's size, not what is free on it, so that a resumed run cuts its batches alike.
        size = torch.cuda.get_device_properties(device).total_memory
        parameters = sum(weight.numel() for weight in model.parameters())
        micro_tokens = gpu_tokens(config, parameters, size, precision)
    return Compute(device, precision, micro_tokens or cpu_tokens(config))


def cpu_tokens(config: BackboneConfig) -> int:
    """Enough rows for matrix products to run at full speed, and few enough to stay near cache."""
    return max(1024, (1 << 20) // config.hidden_size)


def gpu_tokens(config: BackboneConfig, parameters: int, gpu_bytes: int, precision: str) -> int:
    """An estimate that leaves a quarter of the GPU for fragmentation and communication."""
    state = 24 * parameters  # Weights, gradients, two moments, and ZeRO's and autocast's copies.
    logits = 12 * GPU_ROWS * config.vocab_size
    activations = config.num_layers * (44 * config.hidden_size + 8 * config.intermediate_size)
    attention_bias = 12 * config.num_heads * 768
    row = activations * (1 if precision == "bf16" else 2) + attention_bias
    return max(1024, min(_MOST_GPU_TOKENS, int(0.75 * gpu_bytes - state - logits) // row))
