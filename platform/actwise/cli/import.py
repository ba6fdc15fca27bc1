"""Turn a checkpoint of GALAXY's released code into a model that --model takes."""

from typing import TYPE_CHECKING, Any

from actwise.settings import Settings
from actwise.shards.options import DEFAULT_TOKENIZER

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

POSITIONAL = "checkpoint"


class Config(Settings):
    checkpoint: str
    """A file such as GALAXY.model. Only tensors are read from it, and no code is run."""
    out: str
    """A new or empty folder."""
    tokenizer: str = DEFAULT_TOKENIZER
    """A model's name on the Hugging Face hub, or the folder of the checkpoint's vocab.txt."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.convert.galaxy import import_galaxy

    return import_galaxy(config.checkpoint, config.out, config.tokenizer)


def show(result: dict[str, Any], terminal: Terminal) -> None:
    terminal.print(f"Wrote {result['out']}.")
    if not result["has_act_head"]:
        terminal.print("The checkpoint has no act head, so the model's is untrained.")
    if result["unknown"]:
        terminal.print(f"Left out, as unknown: {', '.join(result['unknown'])}")
