"""What learning from states adds to a pre-training run's spec: markers, slots and their values."""

from __future__ import annotations

import dataclasses

from tokenizers import Tokenizer

from actwise.batches.sampling import Split
from actwise.corpus.text.spelling import UNSPOKEN_VALUES
from actwise.model.spec import ModelSpec
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.spans import INDUCED_SLOTS, markers

_DIALOGS, _POOL_VALUES = 10_000, 200


def with_states(spec: ModelSpec, tokenizer: Tokenizer, train: Split) -> ModelSpec:
    """Also adds the markers to `tokenizer`."""
    frames = [
        Exchange.of_frame(turn.frame)
        for turns in train.dialogs(train.shards.has_frames, _DIALOGS)
        for turn in turns
        if turn.frame
    ]
    values: dict[str, dict[str, dict[str, None]]] = {}
    for frame in frames:
        for name, slots in (frame.state or {}).items():
            for slot, value in slots.items():
                values.setdefault(name, {}).setdefault(slot, {})[value] = None
    domain = Domain("pretraining", {name: sorted(slots) for name, slots in values.items()})
    induced = [form.format(slot) for slot in INDUCED_SLOTS for form in ("<slot:{}>", "[value_{}]")]
    domain.markers = [*markers(domain, [TaskDialog("", frames)]), *induced]
    tokenizer.add_special_tokens(domain.markers)
    pools = {
        name: {
            slot: [value for value in seen if value not in UNSPOKEN_VALUES][:_POOL_VALUES]
            for slot, seen in slots.items()
        }
        for name, slots in values.items()
    }
    rows = max(spec.shape.vocabulary, tokenizer.get_vocab_size())
    return dataclasses.replace(
        spec,
        shape=dataclasses.replace(spec.shape, vocabulary=rows),
        options=spec.options | {"states": {"domain": dataclasses.asdict(domain), "pools": pools}},
    )
