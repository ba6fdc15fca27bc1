"""Turns the command line into a command's settings, runs it, and reports how it ended."""

import argparse
import importlib
import io
import json
import os
import sys
import typing
from collections.abc import Sequence
from inspect import get_annotations
from types import ModuleType
from typing import Any, NoReturn

from pydantic.fields import FieldInfo

from actwise.errors import Interrupted, UserError
from actwise.redaction import printable, redact
from actwise.settings import Settings, as_field, nearest, read_yaml
from actwise.startup import collect_garbage_rarely

COMMANDS = (
    "label",
    "suggest",
    "ingest",
    "inspect",
    "pretrain",
    "sweep",
    "finetune",
    "evaluate",
    "score",
    "chat",
    "serve",
    "export",
    "import",
    "ui",
    "doctor",
)
"""Modules of this package. Each has `Config`, `run`, `show`, and maybe `POSITIONAL`."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    collect_garbage_rarely()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # As under `| head`. Python would report it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        print(f"actwise: {printable(redact(str(error)))}", file=sys.stderr)
        return 2
    except (Interrupted, KeyboardInterrupt) as stop:
        print(f"actwise: {str(stop) or 'Interrupted.'}", file=sys.stderr)
        return 130
    return 0


def _run(arguments: Sequence[str]) -> int:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: actwise COMMAND [--help]\n\nSemi-supervised pre-training of dialog models.\n")
        for name in COMMANDS:
            print(f"  {name:10}{str(_command(name).__doc__).splitlines()[0]}")
        return 0
    name, *flags = arguments
    command = _command(name)
    config, as_json = parse(name, flags)

    from actwise.cli.terminal import Terminal

    with Terminal(as_json) as terminal:
        result = command.run(config, terminal)
    if as_json:
        print(json.dumps(result))
    else:
        command.show(result, terminal)
    return 0 if result.get("ok", True) else 1


def _command(name: str) -> ModuleType:
    if name not in COMMANDS:
        raise UserError(f"Unknown command '{name}'.{nearest(name, COMMANDS)} See `actwise --help`.")
    return importlib.import_module(f"actwise.cli.{name}")


def parse(name: str, flags: Sequence[str]) -> tuple[Settings, bool]:
    """A command's settings, and whether its result is wanted as JSON."""
    command = _command(name)
    parser = _Parser(
        prog=f"actwise {name}",
        usage=f"%(prog)s {getattr(command, 'POSITIONAL', '').upper()} [flags]".replace("  ", " "),
        description=command.__doc__,
        allow_abbrev=False,
        argument_default=argparse.SUPPRESS,
    )
    parser.add_argument("--config", metavar="FILE", help="A YAML file of settings; flags win.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object instead.")
    known = _add_settings(parser, command, _recipe_flags(command.Config, flags))
    parsed, unknown = parser.parse_known_intermixed_args(flags)
    if unknown:
        flag = unknown[0].partition("=")[0]
        raise UserError(
            f"Unknown argument '{flag}'.{nearest(flag, known)} See `{parser.prog} --help`."
        )
    values = vars(parsed)
    as_json = values.pop("json", False)
    from_file = read_yaml(values.pop("config")) if "config" in values else {}
    return command.Config.parse(from_file, values), as_json


def _recipe_flags(config: type[Settings], arguments: Sequence[str]) -> dict[str, FieldInfo]:
    """The chosen recipe's flags. Other recipes' are parsed too, for a refusal that says why."""
    if not hasattr(config, "flags_of_recipe"):
        return {}
    from actwise.recipes.registry import built_in_flags

    parser = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag in ("--config", "--recipe", "--task"):
        parser.add_argument(flag)
    given = vars(parser.parse_known_args(arguments)[0])
    own = config.flags_of_recipe((read_yaml(given["config"]) if "config" in given else {}) | given)
    hidden = {
        n: flag._replace(help=argparse.SUPPRESS) for n, (flag, *_) in built_in_flags().items()
    }
    return {name: as_field(flag) for name, flag in (own | hidden | own).items()}


def _add_settings(
    parser: _Parser, command: ModuleType, recipe_flags: dict[str, FieldInfo]
) -> list[str]:
    """The commonest come first, then the recipe's, and then the others by their subject."""
    config: type[Settings] = command.Config
    fields = dict(config.leaves())
    subjects = {
        name: vars(kind).get("title") for kind in config.__mro__ for name in get_annotations(kind)
    }
    sections: dict[str | None, list[str]] = {None: list(config.common)}
    sections["the recipe's (--recipe NAME --help lists another's)"] = list(recipe_flags)
    for name in sorted(fields, key=lambda name: list(subjects).index(name.partition(".")[0])):
        if name not in config.common:
            sections.setdefault(subjects[name.partition(".")[0]], []).append(name)
    for title, names in sections.items():
        group = parser.add_argument_group(title) if title else parser
        for name in names:
            is_positional = name == getattr(command, "POSITIONAL", None)
            options = _argument(name, (fields | recipe_flags)[name], is_positional)
            group.add_argument(name if is_positional else f"--{name}", **options)
    return [f"--{name}" for name in ("config", "json", *fields, *recipe_flags)]


def _argument(name: str, field: FieldInfo, is_positional: bool) -> dict[str, Any]:
    kinds = [field.annotation, *typing.get_args(field.annotation)]
    repeats = any(typing.get_origin(kind) in (list, tuple) for kind in kinds)
    text = field.description or ""
    if isinstance(field.default, str | int | float) and text != argparse.SUPPRESS:
        text += f" Default: {field.default}."
    options = {"help": argparse.SUPPRESS if text == argparse.SUPPRESS else text.replace("%", "%%")}
    if is_positional:
        return options | {"nargs": "*" if repeats else "?"}
    if bool in kinds:
        return options | {"dest": name, "action": argparse.BooleanOptionalAction}
    literals = [kind for kind in kinds if typing.get_origin(kind) is typing.Literal]
    choices = "|".join(map(str, typing.get_args(literals[0]))) if literals else ""
    metavar = choices or name.rpartition(".")[2].upper()
    return options | {"dest": name, "metavar": metavar, "action": "append" if repeats else "store"}
