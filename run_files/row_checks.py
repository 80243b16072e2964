"""Rows that were edited or merged after their run are refused before any sum is made of them."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from mishear.core.errors import InputError
from mishear.run_files.rows import Result
from mishear.scoring.text_rules import RULE_NAMES

_BY_SPEAKER = (
    "hypotheses",
    "targets",
    "feature_hypotheses",
    "naive_hypotheses",
    "outputs",
    "reached_cap",
    "heard_languages",
)


def check_rows(rows: Sequence[Result], path: Path) -> None:
    tests = {name: _test_for(hint) for name, hint in get_type_hints(Result).items()}
    for number, row in enumerate(rows, start=1):
        wrong = [name for name, fits in tests.items() if not fits(getattr(row, name))] or [
            name for name in _BY_SPEAKER if len(getattr(row, name) or row.references) != len(row.references)
        ]
        wrong += ["normalizer"] * (row.normalizer not in RULE_NAMES)
        if wrong or not row.hypotheses:
            raise InputError(f"{path}, row {number} has an impossible {(wrong or _BY_SPEAKER)[0]}; delete that row")
    if len({(row.threat, row.separator is None, row.normalizer) for row in rows}) > 1:
        raise InputError(f"{path} mixes the rows of different runs; give each run's own folder")


def _test_for(hint: Any) -> Callable[[Any], bool]:
    origin, parts = get_origin(hint), [_test_for(part) for part in get_args(hint)]
    if origin is UnionType:
        return lambda value: value is None or parts[0](value)
    if origin is list:
        return lambda value: isinstance(value, list) and all(map(parts[0], value))
    if origin is dict:
        return lambda value: isinstance(value, dict) and all(map(parts[1], value.values()))
    if hint is float:
        return lambda value: isinstance(value, int | float) and not math.isnan(value)
    return lambda value: isinstance(value, hint)
