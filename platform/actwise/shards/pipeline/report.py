"""What the manifest says about how the files were read, and the checks of unknown tokens."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from actwise.corpus.log import FileLog, ReadLog
from actwise.corpus.speakers import SIDES
from actwise.corpus.text.cleaning import masked
from actwise.shards.coverage import check_accents, check_coverage

_LISTED_FILES = 1000
_LISTED_KEYS = 50
# Up to this many unknown tokens are a few emoji, whatever share of a short text they are.
_FEW_IN_A_SOURCE, _FEW_IN_A_FILE = 20, 200


def check_spelling(
    sources: Mapping[str, Sequence[str]], log: ReadLog, tokenizer: str, with_accents: bool
) -> None:
    """Each file and each source is checked alone, so that none can hide in a larger corpus."""
    for source, names in sources.items():
        unknown = tokens = 0
        for name in names:
            counts = log.file(name).counts
            unknown, tokens = unknown + counts.get("unknown", 0), tokens + counts.get("tokens", 0)
            if counts.get("unknown", 0) > _FEW_IN_A_FILE:
                check_coverage(counts["unknown"], counts["tokens"], name, tokenizer)
        if unknown > _FEW_IN_A_SOURCE or 2 * unknown > tokens:
            check_coverage(unknown, tokens, source, tokenizer)
        if with_accents:
            check_accents(sum(log.file(n).counts.get("accented", 0) for n in names), tokens, source)


def describe_reading(
    formats: Mapping[str, str], log: ReadLog, mask_contacts: bool
) -> list[dict[str, Any]]:
    """An entry for each group of files that were read alike. `formats` gives each file's."""
    groups: dict[str, list[str]] = {}
    for name, format in formats.items():
        file = log.file(name)
        groups.setdefault(repr([format, sorted(file.columns.items()), file.order]), []).append(name)
    return [_describe(formats[names[0]], names, log, mask_contacts) for names in groups.values()]


def _describe(format: str, names: list[str], log: ReadLog, mask_contacts: bool) -> dict[str, Any]:
    merged = FileLog()
    for name in names:
        merged.merge(log.file(name))
    speakers = {side: list(merged.speakers.get(side, ())) for side in (*SIDES, "not speech")}
    if mask_contacts:
        speakers = {
            side: list(dict.fromkeys(masked(pa.array(some, pa.string())).to_pylist()))
            for side, some in speakers.items()
        }
    shares = {name: _unknown_share(log.file(name)) for name in names}
    listed = sorted(names, key=shares.__getitem__, reverse=True)[:_LISTED_FILES]
    return {
        "first_file": names[0],
        "files": len(names),
        "format": format,
        "columns": merged.columns,
        "unread": sorted(merged.unread)[:_LISTED_KEYS],
        "speakers": {side: some for side, some in speakers.items() if some},
        "order": merged.order,
        "unknown_share": _unknown_share(merged),
        "unknown_share_by_file": {name: shares[name] for name in listed},
    }


def _unknown_share(file: FileLog) -> float:
    return round(file.counts.get("unknown", 0) / max(1, file.counts.get("tokens", 0)), 5)
