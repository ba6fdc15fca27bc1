"""A user's own domain: chat messages or a table of turns, with states, and tables of entities."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import pyarrow as pa

from actwise.corpus import cleaning, rows, tables, turns
from actwise.corpus.dialog import Faults, Malformed, split_code
from actwise.corpus.files import File
from actwise.corpus.formats import Origin
from actwise.corpus.options import CorpusOptions
from actwise.corpus.recognition import Input, recognise
from actwise.corpus.records import Piece
from actwise.errors import UserError
from actwise.shards.format import SPLITS
from actwise.tasks.dialogs import DONT_CARE, Act, Exchange, State, TaskDialog
from actwise.tasks.domain import Domain, values_of
from actwise.tasks.readers.entities import read_entities
from actwise.tasks.text import as_name, squash, tidy

_BUCKETS = [1, 2, 4]
_NO_DOMAIN = ""


class _Said(NamedTuple):
    speaker: str
    text: str
    acts: list[str]
    state: State | None


def read(
    files: Sequence[File],
    entity_files: Sequence[File],
    options: CorpusOptions,
    known: Mapping[str, Any] | None = None,
) -> tuple[list[TaskDialog], Domain]:
    dialogs = read_dialogs(files, options)
    domain = Domain(**known) if known else _domain(dialogs, entity_files, options)
    conform(dialogs, domain)
    return dialogs, domain


def conform(dialogs: Sequence[TaskDialog], domain: Domain) -> None:
    """Give the dialogs the domain's placeholders and its spelling of values."""
    if len(domain.slots) == 1:
        _name_domain(dialogs, *domain.slots)
    for exchange in (exchange for dialog in dialogs for exchange in dialog.exchanges):
        exchange.reply = domain.delexicalize(exchange.reply)
        for wanted in (exchange.state or {}).values():
            wanted |= {slot: domain.spelt(value) for slot, value in wanted.items()}


def _domain(
    dialogs: Sequence[TaskDialog], entity_files: Sequence[File], options: CorpusOptions
) -> Domain:
    slots = _slots(dialogs)
    entities = read_entities(entity_files, slots, options.encoding)
    if _NO_DOMAIN in slots:
        if len(slots) > 1 or len(entities) > 1:
            raise UserError(
                "With several domains, every state must name its own, as in "
                '{"hotel": {"area": "north"}} or hotel.area=north.'
            )
        _name_domain(dialogs, next(iter(entities), "main"))
        slots = _slots(dialogs)
    domain = Domain("own", slots, entities, dict.fromkeys(entities, _BUCKETS))
    for table in entities.values():
        columns = dict.fromkeys(column for entity in table for column in entity)
        # A bare digit is more often a count than a value.
        found = values_of(table, {column: column for column in columns if column != "id"})
        domain.values |= {value: slot for value, slot in found.items() if len(value) > 1}
    return domain


def read_dialogs(files: Sequence[File], options: CorpusOptions) -> list[TaskDialog]:
    """Their replies are not delexicalised yet."""
    faults = Faults(options.allow_errors)
    found: dict[str, TaskDialog] = {}
    for input in filter(None, (recognise(file, options) for file in files)):
        if input.format_name not in ("table", "messages"):
            raise UserError(
                f"{input.file.name} is in the {input.format_name} format. --task own reads chat "
                "messages, or a table of turns."
            )
        for name, split, said in (_records if input.format else _table)(input, options, faults):
            name = f"{input.file.within}:{name}:{len(found)}" if name in found else name
            if exchanges := _exchanges(said, options):
                found[name] = TaskDialog(name, exchanges, SPLITS[split])
    if not found:
        raise UserError("--data holds no dialog in which an assistant answers a user.")
    return list(found.values())


def _name_domain(dialogs: Sequence[TaskDialog], name: str) -> None:
    for exchange in (exchange for dialog in dialogs for exchange in dialog.exchanges):
        if exchange.state and _NO_DOMAIN in exchange.state:
            exchange.state = {name: exchange.state[_NO_DOMAIN]}


def _slots(dialogs: Sequence[TaskDialog]) -> dict[str, list[str]]:
    slots: dict[str, set[str]] = {}
    for exchange in (exchange for dialog in dialogs for exchange in dialog.exchanges):
        for domain, wanted in (exchange.state or {}).items():
            slots.setdefault(domain, set()).update(wanted)
    return {domain: sorted(slots[domain]) for domain in sorted(slots)}


class _Message(msgspec.Struct):
    role: str
    content: str | None
    acts: str | list[str] | None = None
    state: Any = None


class _Chat(msgspec.Struct):
    messages: list[_Message]
    id: str | int | None = None
    split: str | None = None


def _records(
    input: Input, options: CorpusOptions, faults: Faults
) -> Iterator[tuple[str, int, list[_Said]]]:
    def parse(record: Any, origin: Origin) -> tuple[str, int, list[_Said]]:
        is_row = input.layout == "parquet"
        chat = msgspec.convert(record, _Chat) if is_row else msgspec.json.decode(record, type=_Chat)
        said = [
            _Said(m.role, m.content or "", _acts(m.acts), _state(m.state)) for m in chat.messages
        ]
        split = split_code(chat.split) if chat.split else input.file.split
        return str(origin.line if chat.id is None else chat.id), split, said

    return (parsed for _, parsed in Piece(input).parsed(parse, options, faults))


def _table(
    input: Input, options: CorpusOptions, faults: Faults
) -> Iterator[tuple[str, int, list[_Said]]]:
    if not (batches := list(rows.read(input, options, faults))):
        return
    table = pa.concat_batches(batches)
    if "dialog" not in table.schema.names:
        raise UserError(f"{input.file.name} is a reply tree. --task own needs a dialog column.")
    order, sizes, _ = tables.in_spoken_order(table, input.file.name)
    table = table.set_column(
        table.schema.get_field_index("speaker"), "speaker", tables.with_assistant(table["speaker"])
    )
    spoken = iter(table.take(order).to_pylist())
    for size in sizes.tolist():
        said, run = [], list(itertools.islice(spoken, size))
        for row in run:
            try:
                state = _state(row.get("state") or None)
                said.append(_Said(row["speaker"], row["text"], _acts(row.get("acts")), state))
            except ValueError as error:
                faults.add(f"{Piece(input).place(row['line'])}: {error}")
        yield run[0]["dialog"], run[0]["split"], said


def _acts(given: str | list[str] | None) -> list[str]:
    names = re.split("[,;|]", given) if isinstance(given, str) else given or []
    return [name for act in names if (name := act.strip("[]'\" ").lower())]


def _state(given: Any) -> State | None:
    """From an object, its JSON text, or `slot=value; domain.slot=value`."""
    if given is None:
        return None
    if isinstance(given, str) and given.lstrip().startswith("{"):
        given = msgspec.json.decode(given)
    elif isinstance(given, str):
        pairs = [re.split("[=:]", pair, maxsplit=1) for pair in given.split(";") if pair.strip()]
        given = dict(pairs) if all(len(pair) == 2 for pair in pairs) else None
    if not isinstance(given, dict):
        raise Malformed('a state must look like {"area": "north"} or area=north; food=thai')
    state: State = {}
    for key, part in given.items():
        domain, _, slot = key.rpartition(".")
        domain, wanted = (key, part) if isinstance(part, dict) else (domain, {slot: part})
        for slot, value in wanted.items():
            if isinstance(value, dict | list):
                raise Malformed(f"the value of the slot {slot[:40]!r} is not text or a number")
            if value is not None and (text := tidy(str(value))):
                text = DONT_CARE if squash(text) == DONT_CARE else text
                state.setdefault(as_name(domain), {})[as_name(slot)] = text
    return {domain: dict(sorted(state[domain].items())) for domain in sorted(state)}


def _exchanges(said: Sequence[_Said], options: CorpusOptions) -> list[Exchange]:
    """In a dialog with any state, a turn without one keeps the state of the turn before."""
    assistants = turns.assistant_names(options.assistant)
    speech = [
        message._replace(speaker=name)
        for message in said
        if message.text.strip()
        and (
            (name := message.speaker.strip().lower()) in assistants or name not in turns.NOT_SPEECH
        )
    ]
    if not any(message.speaker in assistants for message in speech):
        named_user = any(message.speaker in turns.USERS for message in speech)
        assistants = frozenset(m.speaker for m in speech if named_user) - turns.USERS
    state: State | None = {} if any(message.state is not None for message in speech) else None
    exchanges, user = [], ""
    for answers, group in itertools.groupby(speech, lambda message: message.speaker in assistants):
        run = list(group)
        text = " ".join(message.text for message in run)
        text = cleaning.masked(pa.array([text]))[0].as_py() if options.mask_contacts else text
        state = next((m.state for m in reversed(run) if m.state is not None), state)
        if answers and user:
            labels = list(dict.fromkeys(act for message in run for act in message.acts))
            acts = [Act("", as_name(label), []) for label in labels if as_name(label)]
            exchanges.append(Exchange(tidy(user), text, state, acts, labels, said=(user, text)))
        user = text
    return exchanges
