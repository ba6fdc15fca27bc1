"""Reads the dialogs from what MLflow passes to a model's `predict`, and checks them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ValidationError

from actwise.errors import UserError

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hello"}]}'
_Role = Literal["user", "assistant", "system", "developer", "tool", "function"]


class _Message(BaseModel):
    role: Annotated[_Role, BeforeValidator(lambda role: str(role).lower())]
    content: str | list[dict[str, Any]] | None = None


class _Dialog(BaseModel):
    messages: list[_Message]
    persona: list[str] | None = None
    knowledge: list[str] | None = None


def read_dialogs(given: Any) -> list[dict[str, Any]]:
    """Records with `messages`. Under a signature, MLflow makes a data frame of any input. The
    first release's models have none, and get a record or a list of them as it is."""
    plain = _plain(given.to_dict("records") if hasattr(given, "to_dict") else given)
    rows = plain if isinstance(plain, list) else [plain]
    dialogs = [dialog for row in rows for dialog in (_rows(row) if _is_columns(row) else [row])]
    return [_checked(dialog, number) for number, dialog in enumerate(dialogs, start=1)]


def _plain(value: Any) -> Any:
    """The same data as dicts and lists. MLflow's server turns JSON into arrays."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_empty_cell = isinstance(value, float) and math.isnan(value)
    return None if is_empty_cell else value


def _is_columns(given: dict[str, Any]) -> bool:
    """MLflow puts `instances`, and `inputs` that are columns, all into one row."""
    messages = given.get("messages")
    return isinstance(messages, list) and any(isinstance(item, list) for item in messages)


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    count = len(columns["messages"])
    for name, column in columns.items():
        if not isinstance(column, list) or len(column) != count:
            raise UserError(f"The column `{name}` needs a value for each of the {count} dialogs.")
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _checked(record: dict[str, Any], number: int) -> dict[str, Any]:
    try:
        _Dialog.model_validate(record)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise UserError(
            f"Dialog {number}, at {place}: {problem['msg']}. A dialog is written {_EXAMPLE}."
        ) from None
    return record
