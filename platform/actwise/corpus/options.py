"""The settings that decide how files become dialogs."""

from __future__ import annotations

import codecs

from pydantic import Field, field_validator

from actwise.settings import Settings


class Columns(Settings):
    dialog: str | None = None
    """A table's column of dialog ids. Usual names are found without this."""
    speaker: str | None = None
    """A table's column of speakers."""
    text: str | None = None
    """A table's column of utterances."""
    acts: str | None = None
    """A table's column of acts, separated by commas. '' reads none."""
    state: str | None = None
    """A table's column of dialog states, for fine-tuning. '' reads none."""
    order: str | None = None
    """A table's column of turn numbers or ISO times. '' keeps the order of the rows."""
    split: str | None = None
    """A table's column that says train, validation or test. '' reads none."""
    id: str | None = None
    """A reply tree's column of message ids."""
    parent: str | None = None
    """A reply tree's column of the ids that messages reply to."""


class CorpusOptions(Settings):
    format: str | None = None
    """The sources' format, where it is not recognised from their content."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    columns: Columns = Field(default_factory=Columns)
    quotes: bool = True
    """Whether double quotes enclose fields in CSV and TSV tables. Otherwise they are text."""
    assistant: list[str] = Field(default_factory=list)
    """A speaker whose turns are the replies to learn, beside assistant, agent, bot and the like."""
    acts: str | None = None
    """A YAML file with your own acts or mapping, or a built-in mapping's name, such as frames."""
    allow_errors: int = Field(0, ge=0)
    """How many malformed records to pass over before stopping."""
    drop_urls: bool = False
    """Drop dialogs that hold a URL."""
    drop_repeats: bool = False
    """Drop dialogs with a word three times in a row."""
    reply_filters: bool = False
    """DialoGPT's: learn no reply with a URL, a repeated word, a square bracket, none of the 50
    commonest English words, or over 200 words together with the turn before."""
    block: list[str] = Field(default_factory=list)
    """A word or phrase. No reply that has it is learned."""
    min_turns: int = Field(2, ge=2)
    """Drop dialogs with fewer turns."""
    max_turn_words: int | None = Field(None, ge=1)
    """Drop dialogs that have a turn with more words."""
    mask_contacts: bool = False
    """Replace e-mail addresses with [email] and phone numbers with [phone]."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("Name an encoding such as utf-8, utf-16 or cp1252") from None
        return codecs.lookup(name).name
