"""Write a model as a Transformers folder, which loads where actwise is not installed."""

from typing import TYPE_CHECKING, Any

from actwise.settings import Settings

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal


class Config(Settings):
    model: str
    """A run, or one of its model or checkpoint folders."""
    out: str
    """A new or empty folder."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.convert.export import export

    return export(config.model, config.out)


def show(result: dict[str, Any], terminal: Terminal) -> None:
    terminal.print(
        f"Wrote {result['out']}. Its README.md shows how {result['auto_class']} loads it."
    )
