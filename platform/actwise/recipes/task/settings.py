"""The losses, flags and defaults of fine-tuning."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from actwise.batches.layouts import Example, Limits
from actwise.corpus.text.spelling import DONT_CARE, UNSPOKEN_VALUES, State, tidy
from actwise.errors import UserError
from actwise.fields import setting
from actwise.model.spec import BackboneConfig, ModelSpec
from actwise.recipes.settings import (
    GENERATION,
    Loss,
    RecipeSettings,
    Stage,
    TrainingData,
)
from actwise.tasks.grounding import Cues
from actwise.tasks.spans import Codec

_LEAST_LABELED_SHARE = 0.4
"""Of a batch, by default, where labels are inferred: with fewer true ones they drift."""
_INFERENCE = {"inference": Loss(1.0, "the inference model's loss on states and acts")}
_RECONSTRUCTION = {"reconstruction": Loss(1.0, "the loss on unlabelled turns' replies")}


@dataclass(frozen=True)
class SupervisedSettings(RecipeSettings):
    losses = GENERATION | {"act": Loss(1.0, "the act head's loss, where the dialogs have acts")}
    metrics = ("combined", "token_nll", "act_f1")
    limits = Limits(191, 768, 768, 384)
    for_tasks = True
    labeled_only = True

    context: Literal["dialog", "markov"] | None = setting(
        None,
        "What a turn sees: all earlier ones, or the last state and reply. Default: `dialog` for "
        "supervised GPT-2, as in UBAR, and else `markov`.",
    )
    vocabulary: Literal["task", "full"] | None = setting(
        None,
        "`task` writes only tokens of the training dialogs and entities, which makes a small model "
        "several times as fast. Default: `task` up to a hidden size of 256.",
    )
    swap_values: float = setting(
        0.5, "The chance that a value in an example gives way to another of its slot.", ge=0, le=1
    )
    domain: dict[str, Any] = field(default_factory=dict)
    pools: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    """domain → slot → the values that may take one another's place"""
    cues: dict[str, Any] = field(default_factory=dict)
    has_acts: bool = False
    longest_state: int = 0
    longest_acts: int = 0
    resets_turn_bias: bool = False

    def defaults(self, backbone: BackboneConfig) -> dict[str, Any]:
        is_ubar = backbone.family == "gpt2" and self.labeled_only
        vocabulary = "task" if backbone.hidden_size <= 256 else "full"
        return {"batch": 32, "context": "dialog" if is_ubar else "markov", "vocabulary": vocabulary}

    def samples_whole_dialogs(self, layout: str) -> bool:
        return super().samples_whole_dialogs(layout) and self.context != "markov"

    def complete_spec(self, spec: ModelSpec, data: TrainingData) -> ModelSpec:
        """Only labelled turns' states and acts count, so that hidden labels stay hidden."""
        domain, train = data.domain, data.train
        assert domain
        codec = Codec(domain, data.tokenizer)
        examples = train.read(list(train.everything.by_dialog(0, train.everything.size)), None)
        turns = [turn for example in examples for turn in example.turns]
        labeled = [codec.split(turn.tokens.tolist()) for turn in turns if turn.acts]
        values = domain.entity_values()
        for spans in labeled:
            for name, slots in codec.read_state(tuple(spans.state)).items():
                for slot, value in slots.items():
                    values[name][slot].add(value)
        tokens = {spec.eos, *codec.ids.values()}
        for turn in turns:
            whole = turn.tokens.tolist()
            tokens.update(codec.split(whole).reply if turn.is_reply and not turn.acts else whole)
        pools = [pool for slots in values.values() for pool in slots.values()]
        for value in {*map(tidy, domain.values), DONT_CARE}.union(*pools):
            tokens.update(codec.text(f" {value}"))
        spec = spec.with_changes(
            data.tokenizer.get_vocab_size(),
            domain=dataclasses.asdict(domain),
            pools={
                name: {slot: sorted(pool - UNSPOKEN_VALUES) for slot, pool in slots.items()}
                for name, slots in values.items()
            },
            cues=vars(Cues.learn(_changes(examples, codec))),
            has_acts=any(len(turn.acts) > 1 for turn in turns),  # One marks that it has a state.
            longest_state=max((len(spans.state) for spans in labeled), default=0),
            longest_acts=max((len(spans.acts) for spans in labeled), default=0),
        )
        other = min(set(range(spec.config.vocab_size)) - tokens, default=None)
        outputs = None if self.vocabulary == "full" or other is None else [other, *sorted(tokens)]
        return dataclasses.replace(spec, acts=spec.acts[:-1], outputs=outputs)


def _changes(examples: Sequence[Example], codec: Codec) -> Iterator[tuple[str, State, State]]:
    """Each labelled turn's words, with the states before and after it."""
    for example in examples:
        before: State = {}
        for user, reply in zip(example.turns[::2], example.turns[1::2]):
            if reply.acts:
                after = codec.read_state(tuple(codec.split(reply.tokens.tolist()).state))
                yield codec.read_reply(user.tokens.tolist()), before, after
                before = after


@dataclass(frozen=True)
class LatentSettings(SupervisedSettings):
    labeled_only = False

    supervised_share: float = setting(
        0.4,
        "The share of the steps that come first, on labels.",
        "jsa.supervised_share",
        ge=0,
        le=1,
    )
    lr_share: float = setting(
        0.33, "The second stage's share of --lr. At 1, inferred labels drift.", "jsa.lr_share", gt=0
    )
    proposals: Literal["greedy", "sampled"] = setting(
        "greedy", "Greedy is as published. Only sampled ones reach the posterior.", "jsa.proposals"
    )

    def check(self, run_settings: Mapping[str, Any]) -> None:
        if self.context == "dialog" or run_settings.get("gold.booking"):
            recipe = run_settings["recipe"]
            raise UserError(f"--recipe {recipe} needs --context markov and no --gold.booking.")

    def default_labeled_share(self, labeled: float, batch: int) -> float | None:
        return _LEAST_LABELED_SHARE if labeled < _LEAST_LABELED_SHARE else None

    def stages(self, steps: int) -> list[Stage]:
        first = round(self.supervised_share * steps)
        return [Stage(first, labeled_only=True), Stage(steps - first, self.lr_share)]

    def samples_whole_dialogs(self, layout: str) -> bool:
        return True


class PseudoLabelSettings(LatentSettings):
    losses = SupervisedSettings.losses | _INFERENCE


class JsaSettings(PseudoLabelSettings):
    pass


class SelfTrainingSettings(LatentSettings):
    losses = SupervisedSettings.losses | _RECONSTRUCTION


class VariationalSettings(LatentSettings):
    losses = (
        PseudoLabelSettings.losses
        | _RECONSTRUCTION
        | {"latent_kl": Loss(0.5, "the divergence between the two models on unlabelled turns")}
    )
