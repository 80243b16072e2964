"""Libraries that only one format needs."""

import importlib
from typing import Any

from mishear.core.errors import InputError


def import_extra(name: str, data: object) -> Any:
    """Import the library `name`, or say how to install it in order to read `data`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"reading {data} needs the {name} library ({error}); pip install 'mishear[{name}]'") from None
