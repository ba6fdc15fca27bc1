"""Ingest's settings. Every command that takes a source takes these too."""

from typing import Literal

from pydantic import Field

from actwise.corpus.options import CorpusOptions

DEFAULT_TOKENIZER = "google-bert/bert-base-uncased"
MULTILINGUAL_TOKENIZER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class IngestOptions(CorpusOptions):
    title = "making shards"
    tokenizer: str | None = None
    """A model's name on the Hugging Face hub, or a folder. Ingest's default is uncased BERT's, or
    a multilingual one for text that it cannot spell."""
    system_and_tools: bool | None = None
    """Keep system prompts, tool calls and tool results. Default: for a chat model."""
    splits: Literal["own", "hash"] = "own"
    """Keep the corpus's own train, validation and test parts, or pool them and hold out afresh."""
    valid_share: float = Field(0.05, ge=0, lt=1)
    """The share of dialogs to hold out if there is no validation split (1 to 10,000 dialogs)."""
    exclude: list[str] = Field(default_factory=list)
    """A source, such as a benchmark's test set, whose dialogs must not be trained on."""
    deduplicate: bool = True
    """Drop exact copies of dialogs, and training dialogs that are also in a held-out split."""
    bland_above: int | None = Field(None, ge=1)
    """Learn no reply in which 90% of the trigrams each occur more often than this in the corpus."""
    write_dropped: bool = False
    """List every dropped dialog, with its place and the reason, in dropped/ among the shards."""

    @property
    def keeps_tools(self) -> bool:
        return bool(self.system_and_tools)
