"""Decides from the inputs and --out which files to write, and in which form."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import pyarrow as pa

from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.tables import columns, nested
from actwise.errors import UserError
from actwise.labeling.writers.delimited import write_delimited
from actwise.labeling.writers.labels import LabeledInput
from actwise.labeling.writers.parquet import messages_path, write_parquet
from actwise.labeling.writers.records import write_document, write_lines
from actwise.labeling.writers.workbook import write_workbook
from actwise.outputs import check_file, output_file
from actwise.storage import Location

Writer = Callable[[Sequence[LabeledInput], BinaryIO], None]
LINES = (".jsonl", ".ndjson")
_OWN_FORMS: dict[str, tuple[Writer, tuple[str, ...]]] = {
    "document": (write_document, (".json",)),
    "delimited": (write_delimited, (".csv", ".tsv", ".txt")),
    "xlsx": (write_workbook, (".xlsx",)),
    "parquet": (write_parquet, (".parquet",)),
}
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}


@dataclass(frozen=True)
class Output:
    file: Location
    inputs: Sequence[Input]
    writer: Writer

    def write(self, labeled: Sequence[LabeledInput]) -> None:
        codec = _CODECS.get(suffixes(self.file.name)[1])
        with output_file(self.file) as draft, pa.output_stream(draft, codec, 1 << 20) as stream:
            self.writer(labeled, stream)


def plan_outputs(
    inputs: Sequence[Input], out: Location, also_read: Sequence[Input], options: ReadOptions
) -> list[Output]:
    first, suffix = inputs[0], suffixes(out.name)[0]
    if not suffix:
        outputs = [_in_folder(input, out, options) for input in inputs]
    elif suffix in LINES and (len(inputs) == 1 or all(input.format for input in inputs)):
        outputs = [Output(out, inputs, write_lines)]
    elif len(inputs) > 1:
        raise UserError(f"--data has {len(inputs):,} files, so --out must name a folder.")
    elif writer := _own_writer(first, suffix, options):
        outputs = [Output(out, inputs, writer)]
    else:
        own = suffixes(first.file.base_name)[0]
        choices = f"{own} or .jsonl" if _own_writer(first, own, options) else ".jsonl"
        raise UserError(f"{first.file.name} can be written as {choices}. Change --out {out.name}.")
    sources = [input.file.location for input in (*inputs, *also_read)]
    by_path, taken = {str(source): source for source in sources}, set()
    for output in outputs:
        if (path := str(output.file)) in taken:
            raise UserError(f"Two files of --data would both become {path}. Rename one.")
        taken.add(path)
        check_file(output.file, [by_path[path]] if path in by_path else [])
    return outputs


def suffixes(name: str) -> tuple[str, str]:
    """Those of a file's form and of its compression, either of which may be empty."""
    found = re.search(r"(\.[a-z]\w*)?(\.gz|\.bz2|\.zst)?$", name.lower())
    assert found
    return found[1] or "", found[2] or ""


def _in_folder(input: Input, folder: Location, options: ReadOptions) -> Output:
    name, suffix = input.file.within, suffixes(input.file.base_name)[0]
    if writer := _own_writer(input, suffix, options):
        return Output(folder / name, [input], writer)
    return Output(folder / (name if suffix in LINES else f"{name}.jsonl"), [input], write_lines)


def _own_writer(input: Input, suffix: str, options: ReadOptions) -> Writer | None:
    """None where the input's form has no place for labels, or has another suffix."""
    writer, own_suffixes = _OWN_FORMS.get(input.layout, (None, ()))
    has_no_header = input.column_names or columns.is_positional(options.columns)
    has_no_messages = input.format and input.format.messages_key is None
    is_keyed = input.layout == "parquet" and nested.EVERY_KEY in messages_path(input)
    has_room = not (has_no_header or has_no_messages or is_keyed)
    return writer if has_room and suffix in own_suffixes else None
