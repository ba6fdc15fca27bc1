"""GALAXY's losses, flags and defaults."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

from actwise.corpus.text.spelling import UNSPOKEN_VALUES
from actwise.fields import setting
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.recipes.settings import (
    GENERATION,
    SELECTION,
    Loss,
    RecipeSettings,
    TrainingData,
)
from actwise.tasks.dialogs import Exchange, TaskDialog
from actwise.tasks.domain import Domain
from actwise.tasks.spans import INDUCED_SLOTS, markers

_LABELED_SHARE_WITHOUT_TAGGER = 0.25
_SAMPLED_DIALOGS, _VALUES_PER_SLOT = 10_000, 200


@dataclass(frozen=True)
class GalaxySettings(RecipeSettings):
    losses = (
        GENERATION
        | SELECTION
        | {
            "act": Loss(10.0, "act prediction on labelled replies, a mean over the acts"),
            "kl": Loss(1.0, "the gated agreement between two dropout views"),
            "tag": Loss(10.0, "act prediction on unlabelled replies, whose acts a tagger supplies"),
            "state": Loss(1.0, "writing each turn's state, acts and delexicalised reply"),
        }
    )
    metrics = ("act_f1", "token_nll", "selection_accuracy")

    gate: bool = setting(True, "Keep unlabelled replies that fit no act out of the KL term.")
    second_view: Literal["slots", "context"] | None = setting(
        None,
        "What the KL term's second view encodes anew under dropout: the whole context, as "
        "published, or the act slots alone. Default: `slots`.",
    )
    pseudo_labels_after: float | None = setting(
        None,
        "After this share of the steps, unlabelled replies get the predicted acts.",
        ge=0,
        le=1,
    )
    states: dict[str, Any] | None = None
    """For the state loss: a `domain`, and the `pools` of each slot's values."""

    def defaults(self, backbone: BackboneConfig) -> dict[str, Any]:
        defaults: dict[str, Any] = {"second_view": "slots"}
        if backbone.family == "decoder":
            defaults["dropout"] = 0.1 if self.weights["kl"] else 0.0
        elif backbone.hidden_size > 512:
            defaults["dropout"] = 0.3
        elif backbone.hidden_size <= 128 and not backbone.lora_rank:
            defaults["optimizer"] = "muon"
        return defaults

    def default_dropout(self, epochs: float) -> float:
        """It only slows a run that sees its data a few times, but the KL term needs some."""
        return round(min(max(epochs, 2), 10)) / 100

    def default_labeled_share(self, labeled: float, batch: int) -> float | None:
        least = 1 / batch if self.weights["tag"] else _LABELED_SHARE_WITHOUT_TAGGER
        return max(labeled, least) if 0 < labeled < 1 else None

    def advice(self, labeled_replies: int) -> str | None:
        if self.weights["kl"] and not labeled_replies:
            return "Without labels the KL term teaches nothing. `--loss.kl 0` would train faster."
        return None

    def complete_spec(self, spec: ModelSpec, data: TrainingData) -> ModelSpec:
        if not self.weights["state"]:
            return spec
        dialogs = data.train.dialogs(data.train.shards.has_frames, _SAMPLED_DIALOGS)
        frames = [
            Exchange.of_frame(turn.frame) for turns in dialogs for turn in turns if turn.frame
        ]
        pools: dict[str, dict[str, list[str]]] = {}
        for name, slots in (entry for frame in frames for entry in (frame.state or {}).items()):
            for slot, value in slots.items():
                pool = pools.setdefault(name, {}).setdefault(slot, [])
                if len(pool) < _VALUES_PER_SLOT and not (value in pool or value in UNSPOKEN_VALUES):
                    pool.append(value)
        domain = Domain("pretraining", {name: sorted(slots) for name, slots in pools.items()})
        induced = [form.format(s) for s in INDUCED_SLOTS for form in ("<slot:{}>", "[value_{}]")]
        domain.markers = [*markers(domain, [TaskDialog("", frames)]), *induced]
        data.tokenizer.add_special_tokens(domain.markers)
        states = {"domain": dataclasses.asdict(domain), "pools": pools}
        return spec.with_changes(data.tokenizer.get_vocab_size(), states=states)
