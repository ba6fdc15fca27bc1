"""Answer OpenAI's chat API with a trained model, and offer a page to chat on."""

import contextlib
import signal
from typing import TYPE_CHECKING, Any

from actwise.serving.config import ServeConfig

if TYPE_CHECKING:
    from actwise.cli.terminal import Terminal

Config = ServeConfig


def run(config: Config, terminal: Terminal) -> dict[str, Any]:
    from actwise.serving.serve import serving

    with serving(config, terminal.say) as url, contextlib.suppress(KeyboardInterrupt):
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        terminal.say(f"Chat at {url}, or give {url}/v1 to an OpenAI client. Press Ctrl-C to stop.")
        while True:
            signal.pause()
    return {}


def show(result: dict[str, Any], terminal: Terminal) -> None:
    """The address was shown at the start."""
