"""--where: keeps the rows, records or messages whose fields have the given values."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from actwise.corpus.block import Array, distinct
from actwise.corpus.log import ReadLog
from actwise.corpus.text.roles import plain_name


class Where:
    """A field must have one of its `=` values, if it has any, and none of its `!=` values."""

    def __init__(self, conditions: Sequence[str], log: ReadLog) -> None:
        self._log = log
        self._wanted: dict[str, dict[str, str]] = {}
        self._unwanted: dict[str, dict[str, str]] = {}
        for condition in conditions:
            field, _, value = condition.partition("=")
            values = self._unwanted if field.endswith("!") else self._wanted
            field = field.removesuffix("!").strip()
            values.setdefault(field, {})[value.strip().casefold()] = f"--where {condition}"
        self.fields = list(self._wanted | self._unwanted)

    def keeps_rows(self, field: str, column: pa.Array) -> Array:
        values, codes = distinct(column)
        kept: Array = np.array([self._keeps(field, value) for value in values], bool)[codes]
        return kept

    def filtered(self, record: Any) -> Any:
        """The record without the messages that fail, or None if the record itself fails."""
        if isinstance(record, list):
            kept = [item for item in record if not isinstance(item, dict) or self._passes(item)]
            if left_out := len(record) - len(kept):
                self._log.messages.update(read=left_out, filtered=left_out)
            return kept
        if not self._passes(record):
            return None
        return {
            key: self.filtered(value) if isinstance(value, list) else value
            for key, value in record.items()
        }

    def _passes(self, item: Mapping[str, Any]) -> bool:
        """A field that the record or message lacks does not count."""
        passes = True
        for field in self.fields:
            value: Any = item
            for key in map(plain_name, field.split(".")):
                fields = value.items() if isinstance(value, dict) else ()
                value = next((found for name, found in fields if plain_name(name) == key), ...)
            if value is not ...:
                passes &= self._keeps(field, "" if value is None else str(value))
        return passes

    def _keeps(self, field: str, value: str) -> bool:
        value = value.strip().casefold()
        wanted, unwanted = self._wanted.get(field, {}), self._unwanted.get(field, {})
        self._log.used_flags.update(flags[value] for flags in (wanted, unwanted) if value in flags)
        return (not wanted or value in wanted) and value not in unwanted
