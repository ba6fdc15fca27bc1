"""A user's own domain: chat messages or a table of turns, with states, and tables of entities."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from actwise.corpus import checks, turns
from actwise.corpus.block import Block
from actwise.corpus.io.files import File
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import recognise
from actwise.corpus.records import Partition
from actwise.corpus.states import parse_state
from actwise.corpus.tables.partitions import TablePartition
from actwise.corpus.text.cleaning import masked
from actwise.corpus.text.spelling import UNSPOKEN_VALUES, Delexicalizer, State
from actwise.errors import UserError
from actwise.shards.format import SPLITS
from actwise.tasks.base import Task, TaskFiles
from actwise.tasks.dialogs import Said, TaskDialog, exchanges_of
from actwise.tasks.domain import Domain, values_of
from actwise.tasks.options import TaskOptions
from actwise.tasks.own.entities import read_entities

_BUCKETS = [1, 2, 4]
_NO_DOMAIN = ""


class Own(Task):
    def read(self, files: TaskFiles, options: TaskOptions) -> tuple[list[TaskDialog], Domain]:
        tables = {file.name for file in files.entities}
        dialogs = read_dialogs([file for file in files.data if file.name not in tables], options)
        domain = Domain(**files.known) if files.known else _domain(dialogs, files.entities, options)
        conform(dialogs, domain)
        return dialogs, domain


def conform(dialogs: Sequence[TaskDialog], domain: Domain) -> None:
    """Give the dialogs the domain's placeholders and its spelling of values."""
    if len(domain.slots) == 1:
        _name_domain(dialogs, *domain.slots)
    for exchange in (exchange for dialog in dialogs for exchange in dialog.exchanges):
        exchange.reply = domain.delexicalize(exchange.reply)
        if domain.echoes_state and exchange.state:
            exchange.reply = _with_placeholders(exchange.reply, exchange.state)
        for wanted in (exchange.state or {}).values():
            wanted |= {slot: domain.spelt(value) for slot, value in wanted.items()}


def _with_placeholders(reply: str, state: State) -> str:
    """For the values of the state that the reply repeats."""
    values = {
        value: slot
        for slots in state.values()
        for slot, value in slots.items()
        if len(value) > 1 and value not in UNSPOKEN_VALUES
    }
    return Delexicalizer(values)(reply)


def _domain(
    dialogs: Sequence[TaskDialog], entity_files: Sequence[File], options: ReadOptions
) -> Domain:
    slots = _slots(dialogs)
    entities = read_entities(entity_files, slots, options.encoding)
    if _NO_DOMAIN in slots:
        # `label` names the domain even where there is only one.
        peoples = _slots([dialog for dialog in dialogs if not dialog.is_model_labeled])
        names = (slots.keys() | entities.keys()) - {_NO_DOMAIN}
        if len(peoples) > 1 or len(names) > 1:
            raise UserError(
                "With several domains, every state must name its own, as in "
                '{"hotel": {"area": "north"}} or hotel.area=north.'
            )
        _name_domain(dialogs, next(iter(names), "main"))
        slots = _slots(dialogs)
    domain = Domain("own", slots, entities, dict.fromkeys(entities, _BUCKETS), echoes_state=True)
    for table in entities.values():
        columns = dict.fromkeys(column for entity in table for column in entity)
        # A bare digit is more often a count than a value.
        found = values_of(table, {column: column for column in columns if column != "id"})
        domain.values |= {value: slot for value, slot in found.items() if len(value) > 1}
    return domain


def read_dialogs(files: Sequence[File], options: ReadOptions) -> list[TaskDialog]:
    """Their replies are not delexicalised yet."""
    log = ReadLog(options.allow_errors)
    found: dict[str, TaskDialog] = {}
    for input in filter(None, (recognise(file, options) for file in files)):
        partition = Partition(input) if input.format else TablePartition([input])
        for block in partition.blocks(options, log):
            if block.dialogs["thread"].null_count < len(block.sizes):
                raise UserError(
                    f"{input.file.name} is a reply tree. --task own needs a dialog column."
                )
            for dialog in _dialogs(turns.speech(block, options, log), options, log):
                if dialog.id in found:
                    dialog.id = f"{input.file.within}:{dialog.id}:{len(found)}"
                if options.mask_contacts:  # A chat's id is often the customer's number.
                    dialog.id = _unique(_masked(dialog.id), found)
                found[dialog.id] = dialog
    checks.check_flags_were_used(log, options)
    checks.check_speakers(log, options)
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


def _dialogs(block: Block, options: ReadOptions, log: ReadLog) -> Iterator[TaskDialog]:
    """A model's acts are read only beside a model's states, which are never held out."""
    wanted = ["side", "text", "acts", "learn", "state", "acts_by_model", "state_by_model"]
    messages = iter(block.messages.select(wanted).to_pylist())
    for at, (dialog, size) in enumerate(zip(block.dialogs.to_pylist(), block.sizes.tolist())):
        own, said = list(itertools.islice(messages, size)), []
        by_model = any(message["state"] and message["state_by_model"] for message in own)
        for number, message in enumerate(own):
            try:
                state = parse_state(message["state"], options.mask_contacts)
            except ValueError as error:
                log.faults.add(f"{block.place(at)}: {error}")
                continue
            names = message["acts"] if by_model or not message["acts_by_model"] else ()
            acts = [name.strip().lower() for name in names or () if name]
            said.append(
                Said(message["side"], message["text"], message["learn"], number, acts, state)
            )
        if exchanges := list(exchanges_of(said).values()):
            name = dialog["id"] or str(dialog["line"])
            yield TaskDialog(name, exchanges, SPLITS[dialog["split"]], is_model_labeled=by_model)


def _masked(text: str) -> str:
    return str(masked(pa.array([text]))[0])


def _unique(name: str, taken: Mapping[str, TaskDialog]) -> str:
    return f"{name}:{len(taken)}" if name in taken else name
