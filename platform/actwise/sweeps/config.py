"""The settings of a sweep."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, PositiveInt

from actwise.training.config import PretrainConfig


class SweepConfig(PretrainConfig):
    grid: list[str] = Field(default_factory=lambda: ["loss.kl=0,1,5", "labeled_ratio=0.1,1"])
    """KEY=A,B,C for any setting, or config=A.yaml,B.yaml. A search also takes KEY=LOW..HIGH and
    KEY=log:LOW..HIGH. Default: loss.kl=0,1,5 by labeled_ratio=0.1,1."""
    seeds: PositiveInt = 1
    """Runs of each setting. Every setting gets the same seeds, counted up from --seed."""
    search: Literal["grid", "random", "optuna"] = "grid"
    """Try every combination, or --trials of them at random or as Optuna suggests."""
    trials: PositiveInt = 12
    """How many settings a random or Optuna search tries."""
    best_by: Literal["act_f1", "token_nll", "selection_accuracy"] = "act_f1"
    """The validation figure that ranks trials, and chooses each trial's model."""
    asha: bool = False
    """Stop trials that trail others of the same labelled ratio at a quarter or half way."""
    concurrency: PositiveInt | None = None
    """The most trials at once. Default: as many as the cluster holds."""
