"""Choose the dialogs that are most worth labelling next, and list doubtful labels."""

import shlex
import textwrap
from typing import TYPE_CHECKING, Any

from actwise.cli.pretrain import OnScreen
from actwise.cli.reports import tagger_summary
from actwise.labeling.config import SuggestConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = SuggestConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.labeling.suggest import suggest

    return suggest(config, OnScreen(terminal))


def show(result: dict[str, Any], terminal: Terminal) -> None:
    for line in tagger_summary(result["tagger"]):
        terminal.print(line)
    if result["doubtful"]:
        terminal.print("Labels to look at again:")
    for doubt in result["doubtful"]:
        terminal.print(f"  {doubt['place']}: {textwrap.shorten(doubt['text'], 100)}")
        terminal.print(f"    {', '.join(doubt['acts'])} -> {', '.join(doubt['suggested'])}?")
    out = shlex.quote(result["out"])
    terminal.print(
        f"Wrote {result['dialogs']:,} dialogs with {result['turns']:,} turns to {result['out']}, "
        f"most useful first.\nFill in each turn's acts. Then add --learn_from {out} to `label` or "
        f"`suggest`, or --data {out} to `pretrain`."
    )
