"""The settings of `label` and `suggest`."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from actwise.corpus.options import ReadOptions
from actwise.launch.settings import DeviceSettings
from actwise.settings import Sources


class LabelConfig(ReadOptions, DeviceSettings):
    data: Sources
    """Your dialogs. Repeat it for several sources."""
    out: str
    """The file to write: one of the same kind, or a .jsonl. For several files, a folder."""
    model: str | None = None
    """A run to label with. Default: a tagger that learns from the labels in --data."""
    learn_from: Sources = Field(default_factory=list)
    """Further labelled dialogs for that tagger, which are not written out."""
    tokenizer: str | None = None
    """That tagger's tokenizer: a name on the Hugging Face hub, or a folder. Default: BERT's."""
    workers: PositiveInt | None = None
    """So many at a time, on Ray. Default: this process for small input, else every CPU or GPU."""

    @model_validator(mode="after")
    def _has_one_tokenizer(self) -> Self:
        if self.model and self.tokenizer:
            raise ValueError("--tokenizer does nothing with --model, which has its own.")
        return self


class SuggestConfig(LabelConfig):
    out: str
    """The file to write: a .jsonl or, from a table, also a .csv, .tsv or .xlsx."""
    model: str | None = None
    """A run whose doubts decide. Default: a tagger that learns from the labels in --data."""
    count: PositiveInt = 20
    """How many dialogs to choose."""
