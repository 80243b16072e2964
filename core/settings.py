"""Settings are frozen dataclasses. Their fields' types check what users give, and their docstrings explain it."""

import difflib
import os
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, Field, fields, is_dataclass
from typing import Any, cast, get_args, get_origin

from mishear.core.errors import InputError


def as_list(value: Any) -> list[Any]:
    """Return the items of an option that takes one value or several."""
    value = _plain(value)
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def fields_by_key(kind: Any) -> dict[str, Field[Any]]:
    """Return the fields by their names in flags and config files. A `key` in its metadata renames a field there."""
    return {
        field.metadata.get("key", field.name): field for field in sorted(fields(kind), key=lambda f: f.kw_only is True)
    }


def takes_several(field: Field[Any]) -> bool:
    """Say whether a field is a list in flags and config files."""
    return field.metadata.get("several", any(get_origin(part) is Sequence for part in get_args(field.type)))


def validated[T](kind: type[T], values: T | Mapping[str, Any], prefix: str = "", may_lack: bool = False) -> T:
    """Make settings from values by key, or raise InputError. A field with a `key` may hold any object.

    With `may_lack`, a required field that has no value is None.
    """
    if not isinstance(values, Mapping):
        return values
    known, checked = fields_by_key(kind), {}
    for key, value in values.items():
        if key not in known:
            advice = "".join(f"; did you mean {prefix}{near}?" for near in difflib.get_close_matches(key, known, 1))
            raise InputError(f"there is no option {prefix}{key}{advice}")
        checked[known[key].name] = _checked(known[key], value, f"{prefix}{key}")
    for key, field in known.items():
        is_required = field.default is field.default_factory is MISSING or field.metadata.get("required")
        if is_required and checked.setdefault(field.name) is None and not may_lack:
            raise InputError(f"{field.metadata.get('positional', f'--{prefix}{key}')} is required")
    return kind(**checked)


def part_of[T](kind: type[T], settings: object) -> T:
    """Return those of a job's settings that `kind` also has, as one of that kind."""
    return kind(**{field.name: getattr(settings, field.name) for field in fields_by_key(kind).values()})


def _checked(field: Field[Any], value: Any, name: str) -> Any:
    import pydantic  # a training loop that only calls attacks never needs it

    if isinstance(field.type, type) and is_dataclass(field.type):
        return validated(field.type, value, f"{name}.")
    if takes_several(field) and value is not None and not isinstance(value, Mapping):
        value = list(map(_path_as_text, as_list(value)))
    if "key" in field.metadata:
        return _path_as_text(value)
    config = pydantic.ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    try:
        return pydantic.TypeAdapter(cast(Any, field.type), config=config).validate_python(_path_as_text(_plain(value)))
    except pydantic.ValidationError as error:
        cause = max(error.errors(), key=lambda cause: len(cause["loc"]))
        problem = f"cannot be {cause['input']!r}: {cause['msg'].replace('Input', 'it', 1)}"
        raise InputError(f"{name} {'has no value' if value is None else problem}") from None


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def field_docs(kind: type) -> dict[str, str]:
    """Return what the `Args` of a class and its bases say of each field, with the `names` in its metadata."""
    from docstring_parser import google

    parameters = (own for base in reversed(kind.__mro__[:-1]) for own in google.parse(base.__doc__ or "").params)
    docs = {own.arg_name: " ".join((own.description or "").split()) for own in parameters}
    with_names = (field for field in fields(kind) if "names" in field.metadata)
    return docs | {own.name: f"{docs[own.name]} Names: {', '.join(own.metadata['names'])}." for own in with_names}
