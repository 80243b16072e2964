"""Options that every command shares: recipes, config files and dotted overrides."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from jsonargparse import Namespace

from mishear.cli.main import COMMANDS
from mishear.core.errors import InputError, check_number
from mishear.core.files import read_text

RECIPES = {path.stem: path for path in sorted(Path(__file__).with_name("configs").glob("*.yaml"))}


def command_parser(command: str) -> jsonargparse.ArgumentParser:
    parser = jsonargparse.ArgumentParser(
        prog=f"mishear {command}", description=COMMANDS[command], exit_on_error=False, allow_abbrev=False
    )
    parser.add_argument(
        "--config", action="config", help="A YAML file or, for train, a recipe's name. Flags override it."
    )
    parser.add_argument("--seed", type=int, default=0, help="Fixes every random choice.")
    return parser


def add_data_options(parser: jsonargparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=str, required=True, help="A corpus folder, a manifest or a corpus name.")
    parser.add_argument("--out", type=str, required=True, help="A new folder for the run.")
    parser.add_argument("--limit", type=int | None, help="Use at most this many utterances of each split.")


def add_attack_options(parser: jsonargparse.ArgumentParser) -> None:
    parser.add_argument("--attack", type=str, default="pgd", help="pgd or fgsm.")
    parser.add_argument(
        "--threat", type=str | None, help="relative-spectrogram (default), relative-audio, relative-as-printed or linf."
    )
    parser.add_argument("--steps", type=int | None, help="Steps of the attack.")
    parser.add_argument("--step_size", "--step-size", type=float | None, help="As a share of eps; 2.5/steps if unset.")


def parse(
    parser: jsonargparse.ArgumentParser, argv: Sequence[str], base: Sequence[Path] = (), lists: Sequence[str] = ()
) -> Namespace:
    """Apply the `base` files, then each `--config` in turn, then the flags, wherever they stand on the line.

    A file may give a single value for a key in `lists`.
    """
    found, flags = peek(argv, config={"action": "append", "default": []})
    layers = [read_config(path) for path in [*base, *(_config_file(name, parser) for name in found.config)]]
    for layer in layers:
        layer |= {key: [layer[key]] for key in lists if not isinstance(layer.get(key), list | None)}
    try:
        options = parser.parse_args([*(f"--config={yaml.safe_dump(layer)}" for layer in layers), *flags])
    except argparse.ArgumentError as error:
        raise InputError(" ".join(str(error).split())) from None
    options.pop("config")
    for key, default in parser.get_defaults().items():
        if default is not None and options.get(key) is None:
            raise InputError(f"{key} has no value")
    check_number("seed", options.seed, at_least=0, below=2**63)
    return options


def peek(argv: Sequence[str], **flags: dict[str, Any]) -> tuple[argparse.Namespace, list[str]]:
    """The few flags that decide how the others are read, and those others."""
    finder = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for name, settings in flags.items():
        finder.add_argument(f"--{name}", **settings)
    try:
        return finder.parse_known_args(argv)
    except argparse.ArgumentError as error:
        raise InputError(str(error)) from None


def _config_file(name: str, parser: jsonargparse.ArgumentParser) -> Path:
    if name in RECIPES and parser.prog != "mishear train":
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
