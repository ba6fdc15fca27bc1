"""Chats between peers, and the formats that give a context and a reply on each line."""

from __future__ import annotations

import re
from typing import Any

import msgspec

from actwise.corpus.dialog import Dialog, Malformed, Message, Pair
from actwise.corpus.formats import Origin, reader

_WEIGHT = re.compile(r"([01])\.0 ")


@reader("topical-chat", keys="content agent message", keyed=True)
def topical_chat(record: Any, origin: Origin) -> Dialog:
    return Dialog([Message(turn["agent"], turn["message"]) for turn in record["content"]])


@reader("dailydialog", pattern=r".*__eou__", mapping="dailydialog")
def dailydialog(line: str, origin: Origin) -> Dialog:
    """The format has no speakers: by its definition two people alternate."""
    texts = line.rstrip().removesuffix("__eou__").split("__eou__")
    name = origin.file.name.rpartition("/")[2].removesuffix(".gz")
    act_file = re.sub(r"^dialogues(_text)?", "dialogues_act", name)
    labels = origin.beside(bytes.splitlines, act_file) if act_file != name else None
    if labels is None:
        return Dialog([Message("ab"[at % 2], text) for at, text in enumerate(texts)])
    acts = b"".join(labels[origin.line - 1 : origin.line]).decode().split()
    if len(acts) != len(texts):
        raise Malformed(f"there are {len(texts)} turns, but {len(acts)} acts in {act_file}")
    return Dialog([Message("ab"[at % 2], text, [acts[at]]) for at, text in enumerate(texts)])


@reader(
    "unida",
    keys="src tgt",
    pairs=True,
    mapping="unida",
    note="UniDA's act numbers are read in the order of actwise's taxonomy, which its publisher "
    "does not confirm. --acts FILE sets another order.",
)
def unida(record: Any, origin: Origin) -> Pair:
    turns = msgspec.convert(record["src"], list[str])
    # The release's own code decides by the file whether a line is labelled.
    is_labeled = "undial" not in origin.file.name.rpartition("/")[2].lower()
    acts = record.get("act_list") if is_labeled else None
    return Pair([*turns, msgspec.convert(record["tgt"], str)], acts and list(map(str, acts)))


@reader("plato", pattern=r"src\ttgt\r?\n", pairs=True, header="src\ttgt")
def plato(line: str, origin: Origin) -> Pair:
    context, reply = _two_fields(line)
    turns = context.split(" [SEP] ")
    if "persona:" in context:
        turns = [turn for turn in turns if not turn.startswith(("your persona:", "partner's pers"))]
    return Pair([*turns, reply])


@reader("dialogpt", pattern=r"([^\t\n]+\t[^\t\n]+(\n\s*|$)){1,3}+(?![^\n]*\t[^\n]*\t)", pairs=True)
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
