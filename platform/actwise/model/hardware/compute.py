"""How a step is carried out on a device: its precision, and the size of its micro-batches."""

from dataclasses import dataclass, field

import torch
from torch import nn

from actwise.model.hardware.devices import best_precision
from actwise.model.hardware.memory import cpu_tokens
from actwise.model.spec import BackboneConfig

_GPU_TOKENS_WITHOUT_GRADIENTS = 1 << 14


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
    """For scoring. Training plans its memory."""
    config = model.get_submodule("stack").config
    assert isinstance(config, BackboneConfig)
    usual = cpu_tokens(config) if device.type == "cpu" else _GPU_TOKENS_WITHOUT_GRADIENTS
    return Compute(device, precision or best_precision(device), micro_tokens or usual)
