"""Reads a column of turn numbers or times as numbers that sort as they do."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from actwise.corpus.block import Array, flags

DAY_SECONDS = 24 * 3600
_ARROW_TYPES = (pa.int64(), pa.float64(), pa.timestamp("ns"), pa.timestamp("ns", "UTC"))
_NUMBER = r"-?[0-9]+(\.[0-9]+|,[0-9][0-9]?)?"
_SHORT_DATE = r"^(?:\pL+,? )?(?P<first>\d\d?)[/.-] ?(?P<second>\d\d?)[/.-] ?(?P<year>\d{4}|\d\d)\b"
_CLOCK = r"(?i)^(?P<h>\d+):(?P<m>\d\d)(?::(?P<s>\d\d(?:\.\d+)?))? ?(?:(?P<half>[ap])\.?m\.?)?$"
_DATE = (
    r"\d{4}[-/.]\d\d?[-/.]\d|\d\d?[/.-] ?\d\d?[/.-] ?\d\d|\d.*[A-Za-z]{3}.*\d|[A-Za-z]{3}.*\d{4}"
)
_ZONES = {
    "+00:00": "UTC|GMT|WET",
    "+01:00": "CET|BST|WEST",
    "+02:00": "CEST|EET",
    "+03:00": "EEST",
    "+05:30": "IST",
    "+09:00": "JST|KST",
    "+10:00": "AEST",
    "+11:00": "AEDT",
    "-04:00": "EDT",
    "-05:00": "EST|CDT|ET",
    "-06:00": "CST|MDT|CT",
    "-07:00": "MST|PDT|MT",
    "-08:00": "PST|PT",
}


class NotATime(ValueError):
    def __init__(self, row: int) -> None:
        self.row = row


def looks_like_time(cell: str) -> bool:
    """A date with a time of day, or seconds or milliseconds since 1970."""
    is_date = len(cell) < 50 and re.search(_DATE, cell) and re.search(r"\d:\d\d", cell)
    return bool(is_date or re.fullmatch(r"1[2-9]\d{8}(\d{3}|\.\d+)?", cell))


def is_clock(column: pa.Array) -> bool:
    return bool(pc.match_substring_regex(column[:1], _CLOCK).true_count)


def has_short_dates(column: pa.Array) -> bool:
    """Whether dates are like 01/02/2024, where the day may come first or second."""
    return bool(pc.match_substring_regex(column[:1], _SHORT_DATE).true_count)


def readings(column: pa.Array, day_first: bool | None) -> list[Array]:
    """The column as sortable values. There are two readings if day and month may be swapped."""
    for kind in _ARROW_TYPES:
        with contextlib.suppress(pa.ArrowInvalid):
            column[:1].cast(kind)  # Arrow tries every cell before it reports the first failure.
            values: Array = column.cast(kind).to_numpy()
            if np.isfinite(values).all():
                return [values]
    encoded = pc.dictionary_encode(column)
    cells, codes = encoded.dictionary, encoded.indices.to_numpy()
    cells = pc.replace_substring_regex(cells, r"[\s\pZ]+", " ")
    if re.fullmatch(_NUMBER, cells[0].as_py()):
        is_number = pc.match_substring_regex(cells, f"^{_NUMBER}$")
        numbers = pc.replace_substring(pc.if_else(is_number, cells, "nan"), ",", ".")
        found = [numbers.cast(pa.float64()).to_numpy()]
    elif is_clock(cells):
        found = [_seconds(cells)]
    elif pc.match_substring_regex(cells, _SHORT_DATE).true_count:
        orders = [True, False] if day_first is None else [day_first]
        found = [_dates(_year_first(cells, order)) for order in orders]
    else:
        found = [_dates(cells)]
    if complete := [values[codes] for values in found if np.isfinite(values).all()]:
        return complete
    raise NotATime(max(int(np.argmin(np.isfinite(values)[codes])) for values in found))


def _year_first(cells: pa.Array, day_first: bool) -> pa.Array:
    cells = pc.replace_substring_regex(cells, r"^(\d\d?[/.-]\d\d?[/.-])(\d\d)\b", r"\120\2")
    return pc.replace_substring_regex(cells, _SHORT_DATE, r"\3-\2-\1" if day_first else r"\3-\1-\2")


def _dates(cells: pa.Array) -> Array:
    import pandas as pd  # It takes a third of a second, and most tables never need it.

    if pc.match_substring_regex(cells, "[A-Z][TC]").true_count:  # Each zone's name has one.
        for offset, zones in _ZONES.items():
            cells = pc.replace_substring_regex(cells, rf" \(?({zones})\)?( |$)", rf" {offset}\2")
        cells = pc.replace_substring_regex(cells, r"(UTC|GMT)([+-]\d)", r"\2")
    # pandas would take a lone word or number for a date, and 2024-13-03 for the 13th of March.
    is_date = flags(pc.match_substring_regex(cells, _DATE))
    is_date &= ~flags(pc.match_substring_regex(cells, r"^\d{4}-(1[3-9]|[2-9]\d)-"))
    dates = pd.to_datetime(
        cells.filter(is_date).to_pylist(), format="mixed", utc=True, errors="coerce"
    )
    values = np.full(len(cells), np.datetime64("NaT", "us"), "datetime64[us]")
    values[is_date] = dates.tz_localize(None)
    return values


def _seconds(cells: pa.Array) -> Array:
    """Times of day, or times since the dialog began."""
    parts = pc.extract_regex(cells, _CLOCK)
    *numbers, half = parts.flatten()
    hours, minutes, seconds = (
        pc.utf8_lpad(number, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False)
        for number in numbers
    )
    half = pc.utf8_lower(half.fill_null("")).to_numpy(zero_copy_only=False)
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "p"))
    total: Array = hours * 3600 + minutes * 60 + seconds
    return total
