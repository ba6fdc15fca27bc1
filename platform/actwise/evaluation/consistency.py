"""C.Score: an inference model judges each reply against each fact of its persona."""

from collections.abc import Sequence

import torch

from actwise.errors import UserError
from actwise.model.hardware.devices import best_device

_PAIRS_AT_ONCE = 64
_WORTH = {"entailment": 1, "neutral": 0, "contradiction": -1}


@torch.no_grad()
def c_score(
    replies: Sequence[str], personas: Sequence[Sequence[str]], judge: str, device: str | None = None
) -> float:
    """The mean over the replies of: facts that entail it, less facts that contradict it."""
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    pairs = [(fact, reply) for reply, facts in zip(replies, personas) for fact in facts]
    if not pairs:
        raise UserError("--judge needs dialogs with personas, and these have none.")
    tokenizer = AutoTokenizer.from_pretrained(judge, trust_remote_code=False)
    model = AutoModelForSequenceClassification.from_pretrained(judge, trust_remote_code=False)
    labels = {number: name.lower() for number, name in model.config.id2label.items()}
    if set(labels.values()) != set(_WORTH):
        raise UserError(f"--judge {judge} must have the labels {', '.join(_WORTH)}.")
    model.to(best_device("cpu" if device == "cpu" else None))
    pairs.sort(key=lambda pair: sum(map(len, pair)))
    total = 0
    for first in range(0, len(pairs), _PAIRS_AT_ONCE):
        facts, said = map(list, zip(*pairs[first : first + _PAIRS_AT_ONCE]))
        inputs = tokenizer(facts, said, padding=True, truncation=True, return_tensors="pt")
        verdicts = model(**inputs.to(model.device)).logits.argmax(-1).tolist()
        total += sum(_WORTH[labels[verdict]] for verdict in verdicts)
    return total / sum(map(bool, personas))
