"""Any input as JSON records, with labels on the messages within them."""

import decimal
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import msgspec

from actwise.corpus.dialog import Dialog
from actwise.corpus.log import ReadLog
from actwise.corpus.provenance import ACT_MARKS, MODEL_LABELED, is_mark
from actwise.corpus.records import Partition
from actwise.corpus.tables import delimited, nested, workbook
from actwise.corpus.tables.header import Rows
from actwise.corpus.where import Where
from actwise.labeling.writers.labels import AddedLabel, Keys, LabeledInput
from actwise.shards.format import SPLITS

# As decimals, numbers keep all their digits.
_decode = msgspec.json.Decoder(float_hook=decimal.Decimal).decode
encode = msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode


def write_lines(labeled: Sequence[LabeledInput], file: BinaryIO) -> None:
    """Records that leave their file behind gain the split that its name gave them."""
    for one in labeled:
        split = one.input.file.split if labeled[1:] else 0
        for record in _labeled_records(one):
            if split and isinstance(record := decoded(record), dict) and not record.get("split"):
                record["split"] = SPLITS[split]
            file.write(as_line(record, one) + b"\n")


def write_document(labeled: Sequence[LabeledInput], file: BinaryIO) -> None:
    (one,) = labeled
    origin, _ = next(Partition(one.input).records(one.options, quiet_log(one)))
    records = (r if isinstance(r, bytes) else encode(r) for r in _labeled_records(one))
    if not origin.key:  # The document is one record, and not a list of them.
        file.write(next(records) + b"\n")
        return
    for number, record in enumerate(records):
        file.write((b",\n" if number else b"[\n") + record)
    file.write(b"\n]\n")


def as_line(record: Any, labeled: LabeledInput) -> bytes:
    if isinstance(record, bytes) and labeled.input.layout == "lines":
        return record.rstrip(b"\r")
    return encode(decoded(record))


def decoded(record: Any) -> Any:
    return _decode(record) if isinstance(record, bytes) else record


def quiet_log(labeled: LabeledInput) -> ReadLog:
    """For a second reading, which meets the faults that the first has counted."""
    return ReadLog(labeled.options.allow_errors)


def numbered_records(labeled: LabeledInput) -> Iterator[tuple[int, Any]]:
    """Each record as bytes or decoded. One without chat messages of its own gains them."""
    input, options, log = labeled.input, labeled.options, quiet_log(labeled)
    if input.format and input.format.messages_key is None:
        return _with_chat_messages(labeled)
    if input.layout == "xlsx":
        return _of_rows(workbook.read(input.file, options.columns, log.faults))
    if input.layout == "delimited":
        return _of_rows(delimited.read(input, options, log))
    return (
        (origin.record, record if isinstance(record, dict) else bytes(record))
        for origin, record in Partition(input).records(options, log)
    )


def messages_of(record: Any, labeled: LabeledInput) -> list[dict[str, Any]]:
    """The record's own objects, in the order of their addresses."""
    input, conditions = labeled.input, labeled.options.where
    if not input.format:
        path = input.messages_path
        return nested.editable_messages(record, path.split(".")) if path else [record]
    key = input.format.messages_key
    if conditions and key is not None:
        record = Where(conditions, ReadLog()).filtered(record)
    messages: list[dict[str, Any]] = record if key == "" else record[key or "messages"]
    return messages


def add_label(
    message: dict[str, Any], label: AddedLabel, keys: Keys, from_json: Callable[[str], Any]
) -> None:
    if keys.mark in message and not is_mark(message[keys.mark]):
        keys = keys._replace(mark=ACT_MARKS[1])
    for key, value in keys.fields(label).items():
        holder, leaf = holder_of(message, key)
        holder[leaf] = from_json(value) if key in (keys.scores, keys.state) else value


def holder_of(message: dict[str, Any], key: str) -> tuple[dict[str, Any], str]:
    """The object that a dotted key leads into, and the rest of the key."""
    parent, _, rest = key.partition(".")
    is_nested = rest and key not in message and isinstance(message.get(parent), dict)
    return holder_of(message[parent], rest) if is_nested else (message, key)


def _labeled_records(labeled: LabeledInput) -> Iterator[Any]:
    cursor, keys, format = labeled.cursor(), labeled.message_keys(), labeled.input.format
    if format and format.messages_key is None:
        keys = keys._replace(acts="acts", state="state")
    for number, record in numbered_records(labeled):
        if labels := cursor.until(number):
            messages = messages_of(record := decoded(record), labeled)
            has_acts = any(message.get(keys.acts) for message in messages)
            for label in labels:
                add_label(messages[label.message], label, keys, msgspec.Raw)
            if (
                format
                and isinstance(record, dict)
                and not has_acts
                and any(x.state for x in labels)
            ):
                record.setdefault("labels", MODEL_LABELED)
        yield record


def _of_rows(runs: Iterator[Rows]) -> Iterator[tuple[int, Any]]:
    for rows in runs:
        cells = zip(*(rows.column(name).to_pylist() for name in rows.names))
        for number, row in zip(rows.numbers.tolist(), cells):
            yield number, dict(zip(rows.names, row))


def _with_chat_messages(labeled: LabeledInput) -> Iterator[tuple[int, Any]]:
    partition, options, format = Partition(labeled.input), labeled.options, labeled.input.format
    assert format
    dialogs = partition.dialogs(options, quiet_log(labeled))
    if format.pattern is not None or format.pairs:  # Lines of text have no keys to keep.
        for found in dialogs:
            yield found.record or found.line, {"messages": _chat_messages(found, labeled)}
        return
    dialog = next(dialogs, None)
    for origin, record in partition.records(options, quiet_log(labeled)):
        record = record if isinstance(record, dict) else bytes(record)
        if dialog and dialog.record == origin.record:
            fields = record if isinstance(record := decoded(record), dict) else {"texts": record}
            added = {"id": origin.key if format.keyed else None, "split": dialog.split}
            record = {key: value for key, value in added.items() if value} | fields
            record["messages"] = _chat_messages(dialog, labeled)
            dialog = next(dialogs, None)
        yield origin.record, record


def _chat_messages(dialog: Dialog, labeled: LabeledInput) -> list[dict[str, Any]]:
    """People's acts get the names that the model's have."""
    taxonomy, format = labeled.taxonomy, labeled.input.format
    mapping, messages = dialog.mapping or (format.mapping if format else None), []
    for said in dialog.messages:
        message: dict[str, Any] = {"role": said.speaker, "content": said.text}
        meanings = (taxonomy.indices(name, mapping) or () for name in said.acts or ())
        if acts := [taxonomy.acts[act] for meaning in meanings for act in meaning]:
            message["acts"] = list(dict.fromkeys(acts))
        if said.state:
            message["state"] = _decode(said.state) if said.state.startswith("{") else said.state
        messages.append(message if said.learn else message | {"weight": 0})
    return messages
