"""Talk to a trained model. An empty line starts a new dialog, and Ctrl-D leaves."""

import sys
from typing import TYPE_CHECKING, Any

from pydantic import Field

from actwise.errors import UserError
from actwise.settings import Settings
from actwise.training.using import Decode

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal


class Config(Settings):
    model: str
    """A run, or one of its model or checkpoint folders."""
    persona: list[str] = Field(default_factory=list)
    """A fact about the assistant, for a model that reads them. Repeat it for several."""
    knowledge: list[str] = Field(default_factory=list)
    """A sentence that the assistant may draw on. Repeat it for several."""
    decode: Decode = Field(default_factory=Decode)


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise import load

    model = load(config.model)
    if sys.stdin.isatty():
        terminal.say("An empty line starts a new dialog, and Ctrl-D leaves.")
    grounds = config.model_dump(include={"persona", "knowledge"})
    for name in (name for name, texts in grounds.items() if texts):
        if name not in model.recipe.grounding:
            recipe = model.recipe.spec.recipe
            raise UserError(f"--{name} does nothing with a model of --recipe {recipe}.")
    dialogs: list[list[dict[str, Any]]] = [[]]
    while (line := terminal.ask("> ")) is not None:
        if not line.strip():
            dialogs.append([])
            continue
        messages = dialogs[-1]
        messages.append({"role": "user", "content": line.strip()})
        messages.append(model.reply(grounds | {"messages": messages}, **config.decode.given()))
        terminal.answer(_shown(messages[-1]))
    return {"dialogs": [{"messages": messages} for messages in dialogs if messages]}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    """Each reply has been shown as it came."""


def _shown(message: dict[str, Any]) -> str:
    lines = [message["content"]]
    if message["acts"]:
        lines.append(f"  acts: {', '.join(message['acts'])}")
    for domain, slots in message.get("state", {}).items():
        lines.append(f"  state: {domain}: {', '.join(f'{s}={v}' for s, v in slots.items())}")
    if (matches := message.get("matches")) is not None:
        names = [
            entity.get("name") or next(iter(entity.values())) for entity in message["entities"]
        ]
        more = ", ..." if matches > len(names) else ""
        lines.append(f"  matches: {matches}" + (f" ({', '.join(names)}{more})" if names else ""))
    return "\n".join(lines)
