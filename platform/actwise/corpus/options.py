"""The settings that decide how files become dialogs."""

import codecs
import re
from typing import Self

from pydantic import Field, field_validator, model_validator

from actwise.settings import Settings


class Columns(Settings):
    messages: str | None = None
    """In nested JSON, the dotted path to a record's list of messages. Lists on the way are walked,
    and the other --columns flags name a message's keys."""
    dialog: str | None = None
    """A table's column of dialog ids, or several as A,B. '' makes each file one dialog. Usual
    names are found without this."""
    speaker: str | None = None
    """A table's column of speakers."""
    text: str | None = None
    """A table's column of utterances."""
    acts: str | None = None
    """A table's column or a message's key of acts, separated by commas. '' reads none."""
    state: str | None = None
    """A table's column of dialog states. '' reads none."""
    order: str | None = None
    """A table's column of turn numbers or times, or several as A,B. '' keeps the file's order."""
    split: str | None = None
    """A table's column that says train, validation or test. '' reads none."""
    private: str | None = None
    """A table's column that is true for private notes, which are not learnt. '' reads none."""
    id: str | None = None
    """A reply tree's column of message ids."""
    parent: str | None = None
    """A reply tree's column of the ids that messages reply to."""


class ReadOptions(Settings):
    title = "reading files"
    format: str | None = None
    """The sources' format, where it is not recognised from their content."""
    encoding: str = "utf-8"
    """The encoding of text files."""
    columns: Columns = Field(default_factory=Columns)
    delimiter: str | None = None
    """The separator of CSV tables, where it is not a comma, tab, semicolon or bar."""
    quotes: bool = True
    """Whether double quotes enclose fields in CSV and TSV tables. Otherwise they are text."""
    assistant: list[str] = Field(default_factory=list)
    """A speaker whose turns are the replies to learn, beside assistant, agent, bot and the like."""
    user: list[str] = Field(default_factory=list)
    """A speaker who is the customer. Whoever else speaks in that dialog is the assistant."""
    peers: bool | None = None
    """Whether dialogs with no assistant and no user are chats between peers, with every turn
    learnt, or are dropped. Default: peers, but a file that looks like a support log is refused."""
    where: list[str] = Field(default_factory=list)
    """Keep only the rows, records or messages with COLUMN=VALUE, or with COLUMN!=VALUE."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the 1st of February. Needed only where it changes the order."""
    newest_first: bool | None = None
    """Whether a table lists rows newest first where its order column does not tell them apart."""
    keep_markup: bool = False
    """Keep HTML tags and <think> blocks as text."""
    acts: str | None = None
    """A YAML file that maps or lists your acts, or a built-in mapping's name, such as frames."""
    allow_errors: int = Field(0, ge=0)
    """How many malformed records to pass over before stopping."""
    mask_contacts: bool = False
    """Replace e-mail addresses with [email] and phone numbers with [phone]."""

    @property
    def keeps_tools(self) -> bool:
        """Whether tool calls and their results count as speech."""
        return False

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            "".encode(name)
        except LookupError:
            raise ValueError("Name an encoding such as utf-8, utf-16 or cp1252") from None
        return codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, mark: str | None) -> str | None:
        mark = "\t" if mark in ("\\t", "tab") else mark
        if mark is not None and (len(mark.encode()) != 1 or mark in '"\r\n'):
            raise ValueError("Give one ASCII character other than a quote, or `tab`")
        return mark

    @field_validator("where")
    @classmethod
    def _conditions(cls, conditions: list[str]) -> list[str]:
        if not all(re.match(r"[^=!]+!?=", condition) for condition in conditions):
            raise ValueError("Write COLUMN=VALUE or COLUMN!=VALUE")
        return conditions

    @model_validator(mode="after")
    def _one_side_each(self) -> Self:
        users = {name.casefold() for name in self.user}
        for name in (name for name in self.assistant if name.casefold() in users):
            raise ValueError(f"'{name}' is given both as --assistant and as --user.")
        return self


class CorpusOptions(ReadOptions):
    """Adds the filters, which decide what is learnt from."""

    title = "filtering dialogs"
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
