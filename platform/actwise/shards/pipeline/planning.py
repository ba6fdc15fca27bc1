"""Divides the input into jobs of like size: large files are cut, and small ones put together."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from actwise.corpus import limits, records
from actwise.corpus.log import ReadLog
from actwise.corpus.options import ReadOptions
from actwise.corpus.recognition import Input
from actwise.corpus.records import Partition, Span
from actwise.corpus.tables.partitions import TablePartition, scatter
from actwise.shards.pipeline.jobs import Result, Runner
from actwise.storage import Location

JOB_BYTES = 32 * limits.MIB
_USUAL_COMPRESSION = 4
_PART_NUMBER = re.compile(r"(?<=/)part-\d+[^/]*$|-\d{5}-of-\d{5}[^/]*$")


@dataclass(frozen=True)
class _Cut:
    inputs: Sequence[Input]
    options: ReadOptions
    size: int

    def __call__(self, target: Location) -> Result:
        log = ReadLog(self.options.allow_errors)
        if self.inputs[0].format:
            spans = records.cut(self.inputs[0], self.options, self.size, target)
        else:
            spans = scatter(self.inputs, self.options, log, self.size, target)
        return {"spans": spans, "log": log.to_json()}


def plan(
    inputs: Sequence[Input],
    options: ReadOptions,
    runner: Runner,
    stage: str,
    log: ReadLog,
    job_bytes: int | None = None,
) -> list[list[Partition | TablePartition]]:
    job_bytes = job_bytes or JOB_BYTES
    units = [(unit, sum(map(expanded_size, unit))) for unit in _units(inputs)]
    to_cut = [unit for unit, size in units if _needs_cutting(unit, size, job_bytes)]
    jobs = [_Cut(unit, options, job_bytes) for unit in to_cut]
    cuts = enumerate(list(runner.run(stage, jobs, ray_is_next=True)))
    partitions: list[tuple[Partition | TablePartition, int]] = []
    for unit, size in units:
        if not _needs_cutting(unit, size, job_bytes):
            partitions.append((_partition(unit), size))
            continue
        number, cut = next(cuts)
        log.merge_json(cut["log"])
        spans = (Span(*span) for span in cut["spans"])
        partitions += [
            (_partition(unit, runner.folder(stage, number), span), span.size) for span in spans
        ]
    return list(pack(partitions, job_bytes))


def pack[T](sized: Iterable[tuple[T, int]], capacity: int) -> Iterator[list[T]]:
    """Consecutive items, up to the capacity. A larger item goes alone."""
    items: list[T] = []
    filled = 0
    for item, size in sized:
        if items and filled + size > capacity:
            yield items
            items, filled = [], 0
        items.append(item)
        filled += size
    if items:
        yield items


def _units(inputs: Sequence[Input]) -> Iterable[list[Input]]:
    """Each file alone, except the numbered parts of a table, over which a dialog may spread."""
    units: dict[str | int, list[Input]] = {}
    for number, input in enumerate(inputs):
        table, is_part = _PART_NUMBER.subn("", input.file.name)
        units.setdefault(table if is_part and not input.format else number, []).append(input)
    return units.values()


def expanded_size(input: Input) -> int:
    is_packed = input.layout in ("parquet", "xlsx") or input.file.codec
    return input.file.size * (_USUAL_COMPRESSION if is_packed else 1)


def _needs_cutting(unit: Sequence[Input], size: int, most: int) -> bool:
    return size > most and (not unit[0].format or unit[0].layout in ("lines", "parquet"))


def _partition(
    unit: Sequence[Input], work: Location | None = None, span: Span | None = None
) -> Partition | TablePartition:
    return Partition(unit[0], work, span) if unit[0].format else TablePartition(unit, work, span)
