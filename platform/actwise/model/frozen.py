"""A part of a model that is fitted once, and then only stored and read."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


class Frozen(nn.Module):
    """Its tensors are saved with the weights, take any shape on loading, and stay on the CPU."""

    def __init__(self) -> None:
        super().__init__()
        self.tensors: dict[str, Tensor] = {}

    @property
    def is_fitted(self) -> bool:
        return bool(self.tensors)

    def load_from(self, stored: Mapping[str, Tensor], prefix: str) -> None:
        names = (name for name in stored if name.startswith(prefix))
        self.tensors = {name.removeprefix(prefix): stored[name].cpu().clone() for name in names}

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        destination.update({prefix + name: tensor for name, tensor in self.tensors.items()})

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *_: Any) -> None:
        self.load_from(state_dict, prefix)
