"""What earlier releases stored differently, and how it is read today."""

import json
from pathlib import Path
from typing import Any

from actwise.settings import read_yaml
from actwise.shards.format import checksum
from actwise.storage import Location

_ADDED_SETTINGS = {
    "loss.tag": 0.0,
    "loss.state": 0.0,
    "softmax": "full",
    "attention_dropout": True,
    "optimizer": "adamw",
}
"""Settings that the first release lacked, each with the value that does as it did."""


def added_settings(recorded: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in _ADDED_SETTINGS.items() if name not in recorded}


def v1_folder_name(command: str, given: dict[str, Any]) -> str | None:
    """The first release named a folder after all of its settings, defaults included.

    None if `given` has a setting that the release lacked.
    """
    defaults: dict[str, Any] = {}
    for group, values in read_yaml(str(Path(__file__).with_name("defaults_v1.yaml"))).items():
        defaults |= values
        if group == command:
            break
    if given.keys() - defaults.keys():
        return None
    return checksum(json.dumps(defaults | given, sort_keys=True).encode())[:8]


def v1_trial_shards(trial: Location, recorded: Location) -> Location:
    """The first release recorded a trial's shards by absolute path, though they move with it."""
    within_sweep = trial.parent.parent / recorded.parent.name / recorded.name
    is_moved = recorded.parent.name.startswith("shards-") and within_sweep.exists()
    return within_sweep if is_moved else recorded
