"""`config.yaml`: a run's resolved settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from mishear.core.errors import InputError
from mishear.core.files import read_text


def dotted_settings(config: str) -> dict[str, Any]:
    """From that file's text, with keys as the flags have them."""
    return {
        str(key) if name is None else f"{key}.{name}": item
        for key, value in yaml.safe_load(config).items()
        for name, item in (value if isinstance(value, dict) else {None: value}).items()
    }


def config_text(settings: Mapping[str, Any]) -> str:
    """Return that file's text for plain settings."""
    return yaml.safe_dump(dict(settings), sort_keys=False, allow_unicode=True)


def read_config(path: Path) -> dict[str, Any]:
    """Return the settings in any config file."""
    try:
        settings = yaml.safe_load(read_text(path))
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no `key: value` settings")
    return settings
