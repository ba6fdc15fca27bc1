"""Recognises delimited files that have no header."""

import re
from collections import Counter

from actwise.corpus.options import ReadOptions
from actwise.corpus.tables import columns

_LONGEST_DIALOG_LINES = 2000
"""A longer file with no ids is more likely many dialogs run together."""
_SPEAKER = re.compile(r"[^\W\d][\w .-]{0,19}")
_ACT = re.compile(r"[^\s\d]\S{0,39}|")


def counted_columns(head: str, options: ReadOptions) -> tuple[str, list[str]] | None:
    """The separator, and the names 1, 2, 3..., for a table whose columns the flags count."""
    rows = [(mark, len(row)) for mark, row in columns.first_rows(head, options.delimiter)]
    counts = Counter(row for row in rows if row[1] > 1)
    if not counts:
        return None
    mark, width = counts.most_common(1)[0][0]
    return mark, [str(number) for number in range(1, width + 1)]


def transcript_columns(text: str, options: ReadOptions) -> tuple[str, list[str]] | None:
    """The separator and the columns of one dialog in `speaker|text` or `speaker|text|act` lines."""
    lines = text.strip().splitlines()
    if not 2 <= len(lines) <= _LONGEST_DIALOG_LINES:
        return None
    for mark in options.delimiter or "|\t":
        rows = [line.split(mark) for line in lines]
        width = Counter(map(len, rows)).most_common(1)[0][0]
        speakers = {row[0] for row in rows}
        if (
            width in (2, 3)
            and min(map(len, rows)) > 1
            and 2 <= len(speakers) <= max(2, len(rows) // 2)
            and all(map(_SPEAKER.fullmatch, speakers))
            and any(" " in row[1] for row in rows)
            and (width == 2 or all(_ACT.fullmatch(row[-1]) for row in rows))
        ):
            return mark, ["speaker", "text", "acts"][:width]
    return None
