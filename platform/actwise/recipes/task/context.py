"""What a turn sees under `--context markov`."""

from collections.abc import Sequence

import numpy as np

from actwise.shards.turn import ASSISTANT, Turn
from actwise.tasks.spans import Codec


def markov_context(codec: Codec, turns: Sequence[Turn], at: int) -> list[Turn]:
    """The state and reply of the turn before, and the user's words since."""
    if at < 2:
        return [turns[at - 1]]
    state, _, _, reply = codec.split(turns[at - 2].tokens.tolist())
    return [Turn(np.array([*state, codec.end_state, *reply]), ASSISTANT), turns[at - 1]]
