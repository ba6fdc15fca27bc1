"""Write your dialogs again, with acts on every turn that has none.

A few labelled dialogs in --data are enough. A fine-tuned --model adds states too.
"""

from typing import TYPE_CHECKING, Any

from actwise.cli.pretrain import OnScreen
from actwise.cli.reports import tagger_summary
from actwise.labeling.config import LabelConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = LabelConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.labeling.label import label

    return label(config, OnScreen(terminal))


def show(result: dict[str, Any], terminal: Terminal) -> None:
    terminal.print(f"Wrote {result['dialogs']:,} dialogs to {result['out']}.")
    states = f", and {result['states']:,} a state" if result["states"] else ""
    terminal.print(
        f"{result['tagged_turns']:,} turns gained acts{states}, marked as model-labelled. "
        f"{result['kept_labels']:,} kept their own."
    )
    if malformed := result["malformed"]:
        terminal.print(f"{len(malformed):,} malformed records gained nothing, as {malformed[0]}.")
    for line in tagger_summary(result["tagger"]):
        terminal.print(line)
    if guessed := result["guessed_side"]:
        terminal.print(f"No {guessed} turn has a label, so their acts are guesses. Label a few.")
    if not result["reads_replies"]:
        terminal.print("A model from `--recipe jsa` would label better: it also reads the replies.")
    elif not result["states"]:
        terminal.print("`actwise suggest` says which dialogs to label next.")
