"""Chats between peers, and the formats that give a context and a reply on each line."""

import functools
import re
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Malformed, Message, Pair
from actwise.corpus.formats import Origin, reader

_WEIGHT = re.compile(r"([01])\.0 ")
_TWO_TEXT_COLUMNS = (
    r"(?!1 |\w+\t\w+\r?\n|(\w+\t.*\n){3})"  # Not numbered lines, a header, or speakers' names.
    r"([^\t\n]*\t[^\t\n]*(\n|$)){1,3}+(?![^\n]*\t[^\n]*\t)"
)


@reader("topical-chat", keys="content agent message", keyed=True)
def topical_chat(record: Any, origin: Origin) -> Dialog:
    return Dialog([Message(turn["agent"], turn["message"]) for turn in record["content"]])


@reader("dailydialog", pattern=r".*__eou__", mapping="dailydialog")
def dailydialog(line: str, origin: Origin) -> Dialog:
    """The format has no speakers: by its definition two people alternate."""
    texts = line.rstrip().removesuffix("__eou__").split("__eou__")
    act_file = _act_file(origin.file.base_name)
    labels = origin.beside(bytes.splitlines, act_file) if act_file else None
    if labels is None:
        return Dialog([Message("ab"[at % 2], text) for at, text in enumerate(texts)])
    acts = b"".join(labels[origin.line - 1 : origin.line]).decode().split()
    if len(acts) != len(texts):
        raise Malformed(f"there are {len(texts)} turns, but {len(acts)} acts in {act_file}")
    return Dialog([Message("ab"[at % 2], text, [acts[at]]) for at, text in enumerate(texts)])


@functools.cache
def _act_file(name: str) -> str | None:
    found = re.fullmatch(r"dialogues(?:_text)?(.*?)(?:\.gz)?", name)
    return f"dialogues_act{found[1]}" if found else None


class _Example(msgspec.Struct, gc=False):
    src: list[str]
    tgt: str
    act_list: list[int | str] | None = None


@reader(
    "unida",
    record=_Example,
    keys="src tgt",
    pairs=True,
    mapping="unida",
    note="UniDA's act numbers are read in the order of actwise's taxonomy, which its publisher "
    "does not confirm. --acts FILE sets another order.",
)
def unida(record: _Example, origin: Origin) -> Pair:
    # The release's own code decides by the file whether a line is labelled.
    is_labeled = record.act_list and "undial" not in origin.file.base_name.lower()
    acts = list(map(str, record.act_list or ())) if is_labeled else None
    return Pair([*record.src, record.tgt], acts)


@reader("plato", pattern=r"src\ttgt\r?\n", pairs=True, header="src\ttgt")
def plato(line: str, origin: Origin) -> Pair:
    context, reply = _two_fields(line)
    turns = context.split(" [SEP] ")
    if "persona:" in context:
        turns = [turn for turn in turns if not turn.startswith(("your persona:", "partner's pers"))]
    return Pair([*turns, reply])


@reader("dialogpt", pattern=_TWO_TEXT_COLUMNS, pairs=True)
def dialogpt(line: str, origin: Origin) -> Pair:
    context, reply = _two_fields(line)
    turns = [*context.split(" EOS "), reply]
    # A leading number is a weight only if every turn has one: "2 cats" is text.
    if not all(map(_WEIGHT.match, turns)):
        return Pair(turns)
    learn = [at for at, turn in enumerate(turns) if at and turn[0] == "1"]
    return Pair([turn[4:] for turn in turns], learn=learn)


def _two_fields(line: str) -> list[str]:
    fields = line.split("\t")
    if len(fields) != 2:
        raise Malformed(
            f"expected a context, one tab and a reply, but found {len(fields) - 1} tabs"
        )
    return fields
