"""Turns the command line into a command's settings, runs it, and reports how it ended."""

from __future__ import annotations

import argparse
import importlib
import io
import json
import os
import sys
import typing
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NoReturn

from actwise.errors import Interrupted, UserError
from actwise.redaction import printable, redact
from actwise.settings import Settings, nearest, read_yaml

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
    "export",
    "import",
    "ui",
)
"""Modules of this package. Each has `Config`, `run`, `show`, and maybe `POSITIONAL`."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Names may have letters that the locale lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(sys.argv[1:] if arguments is None else arguments)
    except BrokenPipeError:  # As under `| head`. Python would report it again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (UserError, OSError) as error:
        print(f"actwise: {printable(redact(str(error)))}", file=sys.stderr)
        return 2
    except (Interrupted, KeyboardInterrupt) as stop:
        print(f"actwise: {str(stop) or 'Interrupted.'}", file=sys.stderr)
        return 130
    return 0


def _run(arguments: Sequence[str]) -> None:
    if not arguments or arguments[0] in ("-h", "--help"):
        print("usage: actwise COMMAND [--help]\n\nSemi-supervised pre-training of dialog models.\n")
        for name in COMMANDS:
            print(f"  {name:10}{str(_command(name).__doc__).splitlines()[0]}")
        return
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
    known = _add_settings(parser, command.Config, getattr(command, "POSITIONAL", None))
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


def _add_settings(parser: _Parser, config: type[Settings], positional: str | None) -> list[str]:
    flags = ["--config", "--json"]
    for name, field in config.leaves():
        kinds = [field.annotation, *typing.get_args(field.annotation)]
        repeats = any(typing.get_origin(kind) in (list, tuple) for kind in kinds)
        text = field.description or ""
        if isinstance(field.default, str | int | float):
            text += f" Default: {field.default}."
        options: dict[str, Any] = {"help": text.replace("%", "%%")}
        if name == positional:
            parser.add_argument(name, nargs="*" if repeats else "?", **options)
            continue
        if bool in kinds:
            options["action"] = argparse.BooleanOptionalAction
        else:
            literals = [kind for kind in kinds if typing.get_origin(kind) is typing.Literal]
            choices = "|".join(map(str, typing.get_args(literals[0]))) if literals else ""
            options["metavar"] = choices or name.rpartition(".")[2].upper()
            options["action"] = "append" if repeats else "store"
        flags.append(f"--{name}")
        parser.add_argument(f"--{name}", dest=name, **options)
    return flags
