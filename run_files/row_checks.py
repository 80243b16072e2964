"""Rows that were edited or merged after their run are refused before any sum is made of them."""

import math
from collections.abc import Sequence
from pathlib import Path

from mishear.core.errors import InputError
from mishear.run_files.rows import Result
from mishear.scoring.text_rules import RULE_NAMES

# The fields that have an item for each speaker, unless they are None.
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
    """Raise `InputError` for a row whose field has a wrong type or length, or for rows of different runs.

    `path` is the file that they were read from, which the message names.
    """
    from pydantic import TypeAdapter, ValidationError  # takes a tenth of a second

    # pydantic takes no settings for a bare dataclass, and so each row goes in as a list of one.
    types = TypeAdapter(list[Result], config={"strict": True, "allow_inf_nan": False, "revalidate_instances": "always"})
    for number, row in enumerate(rows, start=1):
        wrong = []
        try:
            types.validate_python([row])
        except ValidationError as error:  # the one infinity that may be is an unbounded eps
            wrong = [e["loc"][1] for e in error.errors() if (e["loc"][1], e["input"]) != ("eps", math.inf)]
        speakers = row.references
        wrong = wrong or [name for name in _BY_SPEAKER if len(getattr(row, name) or speakers) != len(speakers)]
        wrong += ["normalizer"] * (row.normalizer not in RULE_NAMES)
        if wrong or not row.hypotheses:
            raise InputError(f"{path}, row {number} has an impossible {(wrong or _BY_SPEAKER)[0]}; delete that row")
    if len({(row.threat, row.separator is None, row.normalizer) for row in rows}) > 1:
        raise InputError(f"{path} mixes the rows of different runs; give each run's own folder")
