"""Show what shards hold: counts, acts, and examples as the model sees them."""

from typing import TYPE_CHECKING, Any

from pydantic import Field

from actwise.settings import Settings

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

POSITIONAL = "shards"
_COLUMNS = ("dialogs", "utterances", "labeled_utterances", "replies", "labeled_replies", "tokens")
_LISTED = 8
_BAR = 30


class Config(Settings):
    shards: str
    """A folder or URI that `actwise ingest` wrote."""
    examples: int = Field(3, ge=0)
    """How many examples to decode."""
    verify: bool = False
    """Read every file and compare it with its checksum."""


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.shards.reading import verify
    from actwise.shards.summary import summarize
    from actwise.storage import Location

    shards = Location.of(config.shards)
    summary = summarize(shards)
    if config.verify:
        verify(shards)
    if not config.examples:
        return summary | {"examples": []}
    from actwise.batches.preview import preview

    return summary | {"examples": preview(shards, config.examples)}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    show_counts(result, terminal)
    if acts := sorted(
        ((count, act) for act, count in result["acts"].items() if count), reverse=True
    ):
        terminal.print("\nActs")
        for count, act in acts:
            terminal.print(f"  {act:18}{count:12,}  {'#' * round(_BAR * count / acts[0][0])}")
    for example in result["examples"]:
        terminal.print()
        for turn in example["context"]:
            terminal.print(f"  {turn}")
        terminal.print(f"  -> {example['reply']}  [{', '.join(example['acts']) or 'unlabelled'}]")


def show_counts(result: dict[str, Any], terminal: Terminal) -> None:
    """The account of an ingest: what was read, what is kept, and where the rest went."""
    from rich.filesize import decimal

    from actwise.shards.summary import describe_groups

    terminal.print(f"{result['shards']}: {decimal(result['bytes'])}, {result['tokenizer']}")
    terminal.print(f"Files read: {_counted(result['formats'])}")
    for line in describe_groups(result.get("reading", [])):
        terminal.print(line)
    headings = ("dialogs", "turns", "labelled", "replies", "labelled", "tokens")
    terminal.print(f"\n{'':6}" + "".join(f"{heading:>12}" for heading in headings))
    for name, counts in [*result["splits"].items(), ("all", result)]:
        if counts["dialogs"]:
            terminal.print(f"{name:6}" + "".join(f" {counts[column]:11,}" for column in _COLUMNS))
    terminal.print(f"\nMessages: {_counted(result['messages'])}")
    terminal.print(f"Dialogs dropped: {_counted(result['dropped']) or 'none'}")
    if marked := result.get("model_labeled_utterances"):
        terminal.print(f"Model-labelled turns, which only training reads: {marked:,}")
    if result.get("states"):
        terminal.print(f"Turns with a state: {result['states']:,}")
    if result.get("grounding"):
        terminal.print(f"With the turns: {_counted(result['grounding'])}")
    for title, lines in (
        ("Malformed", result["malformed"]),
        ("Passed over", result["passed_over"]),
    ):
        for line in lines[:_LISTED]:
            terminal.print(f"{title}: {line}")
        if len(lines) > _LISTED:
            terminal.print(f"{title}: more, which --json lists")
    for note in result["notes"]:
        terminal.print(f"Note: {note}")
    if not result["splits"]["train"]["dialogs"]:
        terminal.print(
            "Note: nothing is for training, as the files are named as validation or test data. "
            "Ingest with --splits hash to train on them."
        )


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(
        f"{count:,} {name.replace('_', ' ')}" for name, count in counts.items() if count
    )
