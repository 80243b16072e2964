"""The folder given as `--out`. A run starts only in an empty one."""

from pathlib import Path
from typing import Any

import jsonargparse
import yaml
from jsonargparse import Namespace

from mishear.core.errors import InputError
from mishear.core.files import read_text

CONFIG_FILE = "config.yaml"
# A job may come back on other hardware, or after its folder was moved.
_MAY_CHANGE_ON_RESUME = {"out", "trainer.accelerator", "trainer.devices", "loader.workers"}


def check_unused(folder: Path, advice: str = "choose another --out") -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out takes a folder")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty, and mishear never overwrites a run; {advice}")


def start_run(folder: Path, parser: jsonargparse.ArgumentParser, options: Namespace) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / CONFIG_FILE).open("x", encoding="utf-8") as file:  # of two racing runs, only one gets the folder
        file.write(_dump(parser, options))


def check_same_settings(folder: Path, parser: jsonargparse.ArgumentParser, options: Namespace) -> None:
    before, now = _flat(read_text(folder / CONFIG_FILE)), _flat(_dump(parser, options))
    changes = [
        f"{key} was {before[key]} and is now {now[key]}"
        for key in sorted((before.keys() & now.keys()) - _MAY_CHANGE_ON_RESUME)
        if before[key] != now[key]
    ]
    if changes:
        raise InputError(f"cannot resume {folder} with other settings: {'; '.join(changes)}")


def _dump(parser: jsonargparse.ArgumentParser, options: Namespace) -> str:
    options = options.clone()
    options.pop("resume")
    return parser.dump(options, skip_unset=False)


def _flat(config: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in yaml.safe_load(config).items():
        flat |= {f"{key}.{name}": item for name, item in value.items()} if isinstance(value, dict) else {key: value}
    return flat
