"""From a command line to a job's settings. Each flag is a field of those, with its type and its documentation."""

import argparse
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, is_dataclass
from typing import Any, NoReturn, get_args

from mishear.cli.main import COMMANDS
from mishear.core.errors import InputError
from mishear.core.settings import field_docs, fields_by_key, takes_several
from mishear.jobs.settings import JobSettings
from mishear.run_files.config import config_text

_FLAG = re.compile(r"^--[\w.-]+")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse[S: JobSettings](kind: type[S], argv: Sequence[str]) -> S:
    """Return the settings that the flags and their config files give. A flag's words are joined by _ or by -."""
    words = [_FLAG.sub(lambda flag: "--" + flag[0][2:].replace("-", "_"), word) for word in argv]
    first = _Parser(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
    for flag, action in ("config", "append"), ("task", "store"), ("out", "store"), ("resume", "store_true"):
        first.add_argument(f"--{flag}", action=action)
    kind = kind.kind_for(vars(first.parse_known_args(words)[0]))  # these few decide which others there are
    positionals = filter(None, (field.metadata.get("positional") for field in fields_by_key(kind).values()))
    usage = " ".join(["mishear", kind.command, *positionals, "[OPTIONS]"])
    parser = _Parser(usage=usage, description=COMMANDS[kind.command], allow_abbrev=False)
    parser.add_argument("--print_config", action="store_true", help="Print the settings as YAML, and stop.")
    _add_flags(parser, kind, shows_defaults=kind.command != "train")  # whose recipes have their own
    given = vars(parser.parse_args(words))
    if given.pop("print_config"):
        print(config_text(kind.of(given, may_lack=True).stored()), end="")
        raise SystemExit(0)
    return kind.of(given)


def _add_flags(parser: Any, kind: Any, shows_defaults: bool, prefix: str = "") -> None:
    docs = field_docs(kind)
    for key, field in fields_by_key(kind).items():
        if is_dataclass(field.type):
            _add_flags(parser.add_argument_group(key), field.type, shows_defaults, f"{key}.")
        elif not field.metadata.get("python_only"):
            text = re.sub(r",? (In|or in) Python[^.]*|`", "", docs.get(field.name, "")).replace("..", ".")
            text += f" Default: {field.default}." * (shows_defaults and field.default not in (None, MISSING, False))
            options = {"default": argparse.SUPPRESS, "help": text.replace("%", "%%")}
            if name := field.metadata.get("positional"):
                parser.add_argument(key, metavar=name, nargs="*" if takes_several(field) else "?", **options)
            else:
                parser.add_argument(f"--{prefix}{key}", **options, **_syntax(field))


def _syntax(field: Field[Any]) -> dict[str, Any]:
    if field.default is False and field.kw_only is True:  # an option of a group takes true or false
        return {"action": "store_true"}
    syntax = {"metavar": field.metadata.get("key", field.name).upper(), "nargs": "+" if takes_several(field) else None}
    if "repeats" in field.metadata:  # given twice, these add up where others override
        nargs = field.metadata["repeats"]
        return syntax | {"action": "extend" if nargs else "append", "nargs": nargs}
    if not {int, float, bool}.isdisjoint([field.type, *get_args(field.type)]):
        return syntax | {"type": _value}
    return syntax if takes_several(field) else syntax | {"type": lambda text: None if text == "null" else text}


def _value(text: str) -> Any:
    """A number, null, true or a list as JSON has it. The settings' own check names anything else."""
    with suppress(ValueError):
        return json.loads(text)
    return text
