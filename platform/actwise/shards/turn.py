"""One stored turn of a dialog."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
ASSISTANT, USER = 0, 1
"""Speaker codes. In a chat between peers, speakers are numbered as they first speak."""


class Turn(NamedTuple):
    tokens: Ints
    speaker: int
    is_reply: bool = False
    acts: Sequence[int] = ()
    persona: Sequence[Ints] = ()
    knowledge: Sequence[Ints] = ()
    chosen: Sequence[Ints] = ()
    """The knowledge that a person chose for it. It is for scoring alone."""
    relation: int = 0
    """1 for a hypothesis that the turn before entails, and -1 for one that it contradicts."""
    frame: str | None = None
    """An assistant's turn as JSON: the `state` so far, its `plan` of acts, and its `template`."""
    tags: Sequence[int] = ()
    """The acts that a tagger gave it. They are never stored."""
    is_model_labeled: bool = False
    """Whether its `acts` came from `label`, and not from a person."""
    system: Sequence[int] = ()
    """Its dialog's system prompt."""
