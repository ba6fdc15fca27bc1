"""A recipe's settings, defaults and policy. A job's driver reads them without importing torch."""

import dataclasses
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

from actwise.batches.layouts import LAYOUTS, Limits
from actwise.fields import flag_names
from actwise.model.spec import BackboneConfig, ModelSpec

if TYPE_CHECKING:
    from tokenizers import Tokenizer

    from actwise.batches.sampling import Split
    from actwise.tasks.domain import Domain


class Loss(NamedTuple):
    """A loss called NAME gets the flag --loss.NAME."""

    weight: float
    of: str
    """What it weighs, to follow "Weight of" in --help."""


class Stage(NamedTuple):
    """A part of a run with its own warm-up and decay."""

    steps: int
    lr_share: float = 1.0
    labeled_only: bool = False
    """Only a first stage can be."""


class TrainingData(NamedTuple):
    train: Split
    tokenizer: Tokenizer
    domain: Domain | None
    """A task's."""


GENERATION = {"generation": Loss(1.0, "next-token prediction on replies")}
SELECTION = {"selection": Loss(1.0, "telling the true reply from a random one")}


@dataclass(frozen=True)
class RecipeSettings:
    """A field that `setting` makes is a flag. Any other is filled in by `complete_spec`.

    Both kinds are stored with the model.
    """

    losses: ClassVar[dict[str, Loss]] = GENERATION
    metrics: ClassVar[tuple[str, ...]] = ()
    """Those beside the loss that can choose its model, or empty for any. Sweeps use the first."""
    family: ClassVar[str] = "bert"
    """Of the backbone that it starts from by default: `bert`, `gpt2` or `decoder`."""
    families: ClassVar[tuple[str, ...]] = ("bert", "gpt2", "encoder", "decoder")
    """Those that it can start from. The last two are run by Transformers' own classes."""
    layout: ClassVar[str | None] = None
    """The only one that it can use."""
    limits: ClassVar[Limits] = Limits()
    """As published. By default a run raises them to suit its data."""
    markers: ClassVar[int] = 0
    """Tokens that it adds after the vocabulary."""
    max_zero: ClassVar[int] = 3
    """Stages 2 and 3 need every micro-batch to run the same modules, in the same order."""
    needs: ClassVar[str | None] = None
    """What the data must have beside its turns: `persona` or `knowledge`."""
    reads_inference_pairs: ClassVar[bool] = False
    for_tasks: ClassVar[bool] = False
    labeled_only: ClassVar[bool] = False
    """Whether it leaves the unlabelled dialogs out."""

    weights: Mapping[str, float] = field(default_factory=dict)
    """Of the losses."""
    selects: bool = True
    """Whether a selection head, if there is one, was trained."""
    inherits_acts: bool = True
    """Whether the run started from an act head for the same acts."""
    known_tokens: int = sys.maxsize
    """Those of the starting model's tokenizer. Its tables may have untrained rows beyond them."""

    @classmethod
    def of(cls, options: Mapping[str, Any], weights: Mapping[str, float]) -> Self:
        names = {field.name for field in dataclasses.fields(cls)} & options.keys()
        return cls(**{name: options[name] for name in names}, weights=weights)

    def options(self) -> dict[str, Any]:
        """The flags' values, as a model stores them."""
        return {name: getattr(self, name) for name in flag_names(self)}

    def defaults(self, backbone: BackboneConfig) -> dict[str, Any]:
        """For any of the run's settings that the user has left open."""
        return {}

    def unused(self) -> dict[str, str]:
        """The flags that would do nothing beside the others' values, each with the reason."""
        return {}

    def check(self, run_settings: Mapping[str, Any]) -> None:
        """Raise a UserError for settings that it cannot work with."""

    def default_dropout(self, epochs: float) -> float:
        """Where `defaults` has none."""
        return 0.1

    def default_labeled_share(self, labeled: float, batch: int) -> float | None:
        """Of each batch, given the share of the replies that is labelled. None draws at random."""
        return None

    def stages(self, steps: int) -> list[Stage]:
        return [Stage(steps)]

    def samples_whole_dialogs(self, layout: str) -> bool:
        return LAYOUTS[layout].shares_history

    def positions_needed(self, turn: int, context: int) -> int | None:
        """The longest sequence under these limits, where it lays out its own sequences."""
        return None

    def advice(self, labeled_replies: int) -> str | None:
        """What the user should hear before the run starts."""
        return None

    def complete_spec(self, spec: ModelSpec, data: TrainingData) -> ModelSpec:
        """Add what it derives from the data. It may add tokens to `data.tokenizer`."""
        return spec


@dataclass(frozen=True)
class FlatSettings(RecipeSettings):
    """For recipes that lay each reply out as one text."""

    family = "gpt2"
    layout = "flat"
    metrics = ("token_nll",)

    def samples_whole_dialogs(self, layout: str) -> bool:
        return False


def off_without(flag: str, *dependents: str) -> dict[str, str]:
    return dict.fromkeys(dependents, f"while --{flag} is off")
