"""The base of every job's typed settings. Flags and YAML keys are the fields' dotted names."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from actwise.errors import UserError
from actwise.fields import Flag

Share = Annotated[float, Field(ge=0, le=1)]
Sources = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class Settings(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )
    title: ClassVar[str]
    """The heading in --help of the settings that this very class declares."""
    common: ClassVar[tuple[str, ...]] = ()
    """The settings that --help lists first."""

    @classmethod
    def leaves(cls, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
        """Every setting under its dotted name."""
        cls.model_rebuild()
        for name, field in cls.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, Settings):
                yield from field.annotation.leaves(f"{prefix}{name}.")
            elif not field.exclude:
                yield prefix + name, field

    @classmethod
    def known_names(cls, given: Mapping[str, Any]) -> list[str]:
        return [name for name, _ in cls.leaves()]

    @classmethod
    def parse(cls, *layers: Mapping[str, Any]) -> Self:
        """Validate nested or dotted values. A later layer overrides an earlier one."""
        given = {name: value for layer in layers for name, value in flatten(layer).items()}
        known = cls.known_names(given)
        tree: dict[str, Any] = {}
        for name, value in given.items():
            if name not in known:
                raise UserError(f"Unknown setting '{name}'.{nearest(name, known)}")
            *groups, leaf = name.split(".")
            node = tree
            for group in groups:
                node = node.setdefault(group, {})
            node[leaf] = _without_paths(value)
        try:
            return cls.model_validate(tree)
        except ValidationError as invalid:
            raise _explained(invalid) from None

    def dotted(self) -> dict[str, Any]:
        """Every setting's value under its dotted name."""
        return flatten(self.model_dump(mode="json"))

    def given(self) -> dict[str, Any]:
        """The settings that were stated, by dotted name."""
        return flatten(self.model_dump(mode="json", exclude_unset=True, exclude_none=True))

    def changed(self) -> dict[str, Any]:
        """The settings that differ from their defaults, by dotted name."""
        return flatten(self.model_dump(mode="json", exclude_defaults=True))

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """Fill in the settings that were left open."""
        unset = {name: value for name, value in defaults.items() if getattr(self, name) is None}
        return self.model_copy(update=unset)

    def part[S: Settings](self, kind: type[S]) -> S:
        """The settings that these inherit from `kind`."""
        return kind.parse(self.model_dump(include=set(kind.model_fields)))


def as_field(flag: Flag) -> FieldInfo:
    bounds: Any = flag.bounds
    field = Field(description=flag.help, **bounds)
    return FieldInfo.from_annotated_attribute(Annotated[flag.type, field], flag.default)  # type: ignore[arg-type]


def validated(name: str, flag: Flag, value: Any) -> Any:
    """The value as the flag's type."""
    bounds: Any = flag.bounds
    kind: Any = Annotated[flag.type, Field(**bounds)]
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as invalid:
        raise _explained(invalid, name) from None


def _without_paths(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return list(map(_without_paths, value))
    return str(value) if isinstance(value, Path) else value


def _explained(invalid: ValidationError, name: str = "") -> UserError:
    problem = invalid.errors()[0]
    name = name or ".".join(part for part in problem["loc"] if isinstance(part, str))
    cause = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "missing":
        return UserError(f"--{name} is required.")
    return UserError(f"--{name} cannot be {problem['input']!r}. {cause}." if name else cause)


def read_yaml(path: str) -> dict[str, Any]:
    try:
        with Path(path).open("rb") as file:
            values = yaml.safe_load(file) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise UserError(f"{path} must hold settings as `name: value` lines.")
    return values


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[f"{prefix}{name}"] = value
    return flat


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing."""
    matches = difflib.get_close_matches(name, list(known), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""
