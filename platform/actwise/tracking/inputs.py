"""Reads the dialogs from what MLflow passes to a model's `predict`, and checks them."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ValidationError, model_validator

from actwise.errors import UserError

_EXAMPLE = '{"messages": [{"role": "user", "content": "Hello"}]}'
_Role = Literal["user", "assistant", "system", "developer", "tool", "function"]


class _Message(BaseModel):
    role: Annotated[_Role, BeforeValidator(lambda role: str(role).lower())]
    content: str | list[dict[str, Any]] | None = None

    @model_validator(mode="before")
    @classmethod
    def _allow_bare_text(cls, message: Any) -> Any:
        return {"role": "user", "content": message} if isinstance(message, str) else message


class _Dialog(BaseModel):
    id: Any = None
    messages: list[_Message]
    persona: list[str] | None = None
    knowledge: list[str] | None = None


def read_dialogs(model_input: Any) -> list[dict[str, Any]]:
    """Records with `messages`, from one dialog, a list of them, columns, or a data frame."""
    given = _plain(model_input)
    if isinstance(given, dict):
        given = _rows(given) if _is_columns(given) else [_lone_dialog(given)]
    elif not isinstance(given, list):
        given = [given]
    return [_checked(dialog, number) for number, dialog in enumerate(given, start=1)]


def _plain(value: Any) -> Any:
    """The same data as dicts and lists. MLflow's server turns JSON into arrays and data frames."""
    if hasattr(value, "columns") and hasattr(value, "to_dict"):
        value = value.to_dict("records")
    elif hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    is_empty_cell = isinstance(value, float) and math.isnan(value)
    return None if is_empty_cell else value


def _is_columns(given: dict[str, Any]) -> bool:
    messages = given.get("messages")
    return isinstance(messages, list) and any(isinstance(item, list) for item in messages)


def _rows(columns: dict[str, Any]) -> list[dict[str, Any]]:
    count = len(columns["messages"])
    for name, column in columns.items():
        if not isinstance(column, list) or len(column) != count:
            raise UserError(f"The column `{name}` needs a value for each of the {count} dialogs.")
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def _lone_dialog(given: dict[str, Any]) -> dict[str, Any]:
    """A chat request. Its other keys would be options, which must not be passed over."""
    if unknown := sorted(given.keys() - _Dialog.model_fields.keys(), key=str):
        raise UserError(f"This model does not take `{unknown[0]}`. Give it {_EXAMPLE}.")
    messages = given.get("messages")
    if isinstance(messages, list) and any(isinstance(message, str) for message in messages):
        raise UserError(
            f"Texts under `messages` could be one dialog or several. Give each a role: {_EXAMPLE}."
        )
    return given


def _checked(dialog: Any, number: int) -> dict[str, Any]:
    if isinstance(dialog, str):
        dialog = [dialog]
    record = dialog if isinstance(dialog, dict) else {"messages": dialog}
    try:
        _Dialog.model_validate(record)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise UserError(
            f"Dialog {number}, at {place}: {problem['msg']}. A dialog is written {_EXAMPLE}."
        ) from None
    return record
