"""Parquet. Columns keep their types, and only those that gain labels are decoded."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from actwise.corpus.block import ACT_NAMES
from actwise.corpus.recognition import Input
from actwise.errors import UserError
from actwise.labeling.writers.labels import Keys, LabeledInput
from actwise.labeling.writers.records import messages_of

_ROWS_AT_ONCE = 8192


def messages_path(input: Input) -> list[str]:
    """Empty where each row is a message."""
    path = input.format.messages_key if input.format else input.messages_path
    return path.split(".") if path else []


def write_parquet(labeled: Sequence[LabeledInput], file: BinaryIO) -> None:
    (one,) = labeled
    with one.input.file.seekable() as raw:
        try:
            _copy(pq.ParquetFile(raw), one, file)
        except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
            raise UserError(
                f"{one.input.file.name}: its types have no room for labels ({error}). Give --out a "
                ".jsonl name."
            ) from None


def _copy(source: pq.ParquetFile, one: LabeledInput, file: BinaryIO) -> None:
    path, cursor, before = messages_path(one.input), one.cursor(), source.schema_arrow
    kind, keys = _with_labels(pa.struct(before), path, one)
    # Libraries' metadata would describe the columns as they were.
    schema = pa.schema(kind)
    touched = path[:1] or [name for name in keys if name in schema.names]
    as_text = not _is_list(_message_type(kind, path).field(keys.acts).type)
    rows = 0
    with pq.ParquetWriter(file, schema) as writer:
        for batch in source.iter_batches(_ROWS_AT_ONCE):
            arrays = dict(zip(before.names, batch.columns))
            for name in touched:
                wanted = schema.field(name).type
                arrays[name] = arrays.get(name, pa.nulls(len(batch))).cast(wanted)
            records = pa.record_batch({name: arrays[name] for name in touched}).to_pylist()
            for number, record in enumerate(records, rows + 1):
                labels = cursor.until(number)
                messages = messages_of(record, one) if labels else []
                for label in labels:
                    messages[label.message] |= keys.cells(label) if as_text else keys.fields(label)
            for name in touched:
                arrays[name] = pa.array([r[name] for r in records], schema.field(name).type)
            writer.write_batch(pa.record_batch([arrays[name] for name in schema.names], schema))
            rows += len(batch)


def _with_labels(kind: pa.DataType, path: list[str], one: LabeledInput) -> tuple[pa.DataType, Keys]:
    """The type with fields for labels in the messages at `path`, and those fields' names."""
    if _is_list(kind):
        item, keys = _with_labels(kind.value_type, path, one)
        return (pa.large_list if pa.types.is_large_list(kind) else pa.list_)(item), keys
    fields = {field.name: field for field in kind}
    if path:
        child, keys = _with_labels(fields[path[0]].type, path[1:], one)
        return pa.struct((fields | {path[0]: fields[path[0]].with_type(child)}).values()), keys
    keys = one.column_keys(list(fields))
    if "." in keys.acts + keys.state and not {keys.acts, keys.state} <= {"", *fields}:
        raise pa.ArrowTypeError("they would go within a struct")
    for name in [*one.new_columns(keys, list(fields)), *filter(fields.__contains__, keys)]:
        old = fields[name].type if name in fields else None
        if name == keys.acts and (old is None or _is_list(old)):
            fields[name] = pa.field(name, ACT_NAMES)
        elif old is None or not pa.types.is_large_string(old):
            fields[name] = pa.field(name, pa.string())
    return pa.struct(fields.values()), keys


def _message_type(kind: pa.DataType, path: list[str]) -> pa.DataType:
    if _is_list(kind):
        return _message_type(kind.value_type, path)
    return _message_type(kind.field(path[0]).type, path[1:]) if path else kind


def _is_list(kind: pa.DataType) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind))
