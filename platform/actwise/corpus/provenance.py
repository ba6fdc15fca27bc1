"""The keys that `label` adds to a message, and how its labels are told from a person's."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

MODEL_LABELED = "model-labelled"
MARK_SPELLINGS = (MODEL_LABELED, "model-labeled")
ACT_MARKS = ("labels", "labelled_by")
"""The second is for messages that have `labels` of their own."""
STATE_MARK = "state_labels"
SCORES = "act_scores"
KEYS = (*ACT_MARKS, STATE_MARK, SCORES)
NO_LABEL = ("", "null", "none", "n/a", "na", "nan", "-", "#n/a")
"""How programs write an empty cell."""


def is_mark(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in MARK_SPELLINGS


def likely_acts(scores: Mapping[str, float]) -> list[str]:
    """Each act that is more likely than not, or else the likeliest."""
    return [act for act in scores if scores[act] > 0.5] or [max(scores, key=scores.__getitem__)]


def is_corrected(acts: Iterable[str], scores: Any) -> bool:
    """Whether a person has changed a model's acts, which then do not follow from its scores."""
    try:
        given = likely_acts(json.loads(scores) if isinstance(scores, str) else scores)
    except ValueError, TypeError, LookupError:
        return False
    return {act.strip().lower() for act in acts} != {act.lower() for act in given}


def add_acts(message: dict[str, Any], acts: list[str], scores: Any = None) -> None:
    """Gives a chat message a model's acts, unless it has a person's."""
    mark = ACT_MARKS[ACT_MARKS[0] in message and not is_mark(message[ACT_MARKS[0]])]
    earlier = message.get("acts")
    if not earlier or (
        is_mark(message.get(mark)) and not is_corrected(earlier, message.get(SCORES))
    ):
        message |= {"acts": acts, **({SCORES: scores} if scores else {}), mark: MODEL_LABELED}
