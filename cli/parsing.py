"""Options that every command shares: recipes, config files and dotted overrides."""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from jsonargparse import Namespace

from mishear.attacks.recipes import ATTACKS
from mishear.attacks.threats import THREATS
from mishear.cli.main import COMMANDS
from mishear.core.errors import InputError, check_number
from mishear.core.files import read_text

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("configs").glob("*.yaml"))}
_STACKING = {"defense": "+", "through": "+", "survive": "*"}  # given twice, these add up where others override


def command_parser(command: str) -> jsonargparse.ArgumentParser:
    parser = jsonargparse.ArgumentParser(
        prog=f"mishear {command}", description=COMMANDS[command], exit_on_error=False, allow_abbrev=False
    )
    parser.add_argument(
        "--config", action="config", help="A YAML file or, for train, a recipe's name. Flags override it."
    )
    parser.add_argument("--seed", type=int, default=0, help="Fixes every random choice.")
    return parser


def add_data_options(parser: jsonargparse.ArgumentParser, several: bool = False) -> None:
    what = "A corpus folder, a manifest or a corpus name."
    parser.add_argument("--data", type=str, nargs="+" if several else None, required=True, help=what)
    parser.add_argument("--out", type=str, required=True, help="A new folder for the run.")
    parser.add_argument("--limit", type=int | None, help="Use at most this many utterances of each split.")
    parser.add_argument(
        "--skip_bad", "--skip-bad", action="store_true", help="Leave out and count what cannot be read or spelled."
    )


def add_separator_options(parser: jsonargparse.ArgumentParser, several: bool = False, required: bool = False) -> None:
    kind: dict[str, Any] = {"type": str, "nargs": "+"} if several else {"type": str if required else str | None}
    parser.add_argument("--separator", **kind, required=required, help="A separator's name, Hugging Face id or file.")
    parser.add_argument(
        "--separator_rate", "--separator-rate", type=int | None, help="Its sample rate, if its file has that wrong."
    )


def add_attack_options(parser: jsonargparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--attack", type=str | None, help=f"One of {', '.join(ATTACKS)}. If unset, {default}.")
    parser.add_argument("--threat", type=str | None, help=f"One of {', '.join(THREATS)}; the model's own if unset.")
    parser.add_argument("--steps", type=int | None, help="Steps of the attack.")
    parser.add_argument(
        "--step_size",
        "--step-size",
        type=float | None,
        help="A share of eps for pgd, fgsm and apgd; see the manual for the others.",
    )


def parse(
    parser: jsonargparse.ArgumentParser,
    argv: Sequence[str],
    base: Sequence[Path] = (),
    lists: Sequence[str] = (),
    after_recipes: Path | None = None,
) -> Namespace:
    """Apply the `base` files, then each `--config` in turn, then the flags, wherever they stand on the line.

    A file may give a single value for a key in `lists`.
    """
    layers, flags = config_layers(parser.prog.split()[-1], argv, base, after_recipes)
    stacking = {
        key: {"action": "extend", "nargs": nargs} for key, nargs in _STACKING.items() if key in parser.get_defaults()
    }
    stacked, flags = peek(flags, **stacking)
    layers.append({key: values for key, values in vars(stacked).items() if values is not None})
    return _parse_layers(parser, layers, flags, lists)


def parse_keywords(parser: jsonargparse.ArgumentParser, keywords: Mapping[str, Any], lists: Sequence[str]) -> Namespace:
    """The options of a call from Python."""
    return _parse_layers(parser, [json.loads(json.dumps(keywords, default=_plain))], [], lists)


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _parse_layers(
    parser: jsonargparse.ArgumentParser, layers: list[dict[str, Any]], flags: list[str], lists: Sequence[str]
) -> Namespace:
    for layer in layers:
        layer |= {key: [layer[key]] for key in [*lists, *_STACKING] if not isinstance(layer.get(key), list | None)}
    try:
        options = parser.parse_args([*(f"--config={yaml.safe_dump(layer)}" for layer in layers if layer), *flags])
    except argparse.ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from None
    options.pop("config")
    for key, default in parser.get_defaults().items():
        if default is not None and options.get(key) is None:
            raise InputError(f"{key} has no value")
    check_number("seed", options.seed, at_least=0, below=2**63)
    return options


def config_layers(
    command: str, argv: Sequence[str], base: Sequence[Path], after_recipes: Path | None = None
) -> tuple[list[dict[str, Any]], list[str]]:
    """The settings of each file, and the other flags. `after_recipes` overrides the shipped recipes, and no more."""
    found, flags = peek(argv, config={"action": "append", "default": []})
    paths = [*base, *(_config_file(name, command) for name in found.config)]
    if after_recipes is not None:
        paths.insert(1 + max(place for place, path in enumerate(paths) if path in RECIPES.values()), after_recipes)
    return list(map(read_config, paths)), flags


def peek(argv: Sequence[str], **flags: dict[str, Any]) -> tuple[argparse.Namespace, list[str]]:
    """The few flags that decide how the others are read, and those others."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, settings in flags.items():
        finder.add_argument(f"--{name}", **settings)
    try:
        return finder.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None


def _config_file(name: str, command: str) -> Path:
    if name in RECIPES and command != "train":
        raise InputError(f"{name} is a recipe for mishear train; here --config takes a YAML file")
    path = RECIPES.get(name, Path(name).expanduser())
    if not path.is_file():
        raise InputError(f"no config file or recipe named {name!r}; recipes are {', '.join(RECIPES)}")
    return path


def read_config(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no `key: value` settings")
    return settings
