"""`config.yaml`: a run's resolved settings."""

from typing import Any

import yaml


def dotted_settings(config: str) -> dict[str, Any]:
    """From that file's text, with keys as the flags have them."""
    return {
        str(key) if name is None else f"{key}.{name}": item
        for key, value in yaml.safe_load(config).items()
        for name, item in (value if isinstance(value, dict) else {None: value}).items()
    }
