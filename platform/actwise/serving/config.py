"""The settings of `serve`."""

import ipaddress
import os
from typing import Annotated, Self

from pydantic import Field, PositiveInt, model_validator

from actwise.launch.settings import DeviceSettings

KEY_VARIABLE = "ACTWISE_API_KEY"


class ServeConfig(DeviceSettings):
    model: str
    """A run, or one of its model or checkpoint folders."""
    port: Annotated[int, Field(gt=0, lt=65536)] = 8000
    """The port to listen on."""
    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs a key in ACTWISE_API_KEY."""
    replicas: PositiveInt = 1
    """Copies of the model, each with a GPU or a share of the CPUs."""

    @property
    def key(self) -> str | None:
        """From the environment, since a command line is there for all to read."""
        return os.environ.get(KEY_VARIABLE) or None

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not (self.key or is_loopback(self.host)):
            raise ValueError(f"--host {self.host} is open to others, so set {KEY_VARIABLE}.")
        return self


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
