"""Dataclass fields that are also command-line flags. Declaring them needs no pydantic."""

import dataclasses
import operator
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from actwise.errors import UserError


class Flag(NamedTuple):
    type: Any
    default: Any
    help: str
    bounds: Mapping[str, float]
    """Any of `ge`, `gt`, `le` and `lt`."""


def setting(default: Any, help: str, flag: str | None = None, **bounds: float) -> Any:
    """A field that `--flag` sets. By default the flag has the field's name."""
    metadata = {"help": help, "flag": flag, "bounds": bounds}
    return dataclasses.field(default=default, metadata=metadata)


def flag_names(cls: Any) -> dict[str, str]:
    """The flag of each of a dataclass's settings."""
    return {f.name: f.metadata["flag"] or f.name for f in dataclasses.fields(cls) if f.metadata}


def flags_of(cls: Any) -> dict[str, Flag]:
    types, names = typing.get_type_hints(cls), flag_names(cls)
    return {
        names[f.name]: Flag(types[f.name], f.default, f.metadata["help"], f.metadata["bounds"])
        for f in dataclasses.fields(cls)
        if f.metadata
    }


def check_limits(cls: Any, given: Mapping[str, Any]) -> None:
    """For values that come from Python, and not from flags."""
    for field in dataclasses.fields(cls):
        if (value := given.get(field.name)) is not None:
            limits = field.metadata["bounds"].items()
            if not all(getattr(operator, test)(value, limit) for test, limit in limits):
                raise UserError(f"`{field.name}` cannot be {value}. {field.metadata['help']}")
