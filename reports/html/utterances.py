"""The data behind the page's table of utterances."""

import json
from typing import NamedTuple

from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from mishear.reports.analysis.cell import in_budget_order
from mishear.reports.analysis.comparison import Comparison
from mishear.reports.wording import counted, shortened

_MOST_NAME, _MOST_TEXT = 300, 2000  # characters
_SAME_AS_SAID, _LEFT_OFF = 0, None  # stand in for a transcript, as page.js knows
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


class Utterances(NamedTuple):
    """The data of the table, and phrases that say what did not fit in it."""

    data: Markup  # JSON, in the form that page.js describes
    omissions: list[str]


def utterance_data(comparison: Comparison, room: int) -> Utterances:
    """Pack the rows into at most `room` bytes.

    Every row's figures come first, and then the transcripts, starting from those with the most errors.
    """
    entries = []
    for group in comparison.groups:
        for rank, cell in enumerate(in_budget_order(group.cells)):
            condition = (shortened(cell.label, _MOST_NAME, keep_end=True), cell.budget, rank)
            for row in group.run_of(cell).conditions[cell.model][cell.eps]:
                entries.append((None if row.failure else row.word_errors, condition, row))
    entries.sort(key=lambda entry: -(entry[0] or 0))

    conditions: dict[tuple, int] = {}
    utterances: dict[tuple, int] = {}
    rows: list[list] = []
    room -= 100  # less the keys and brackets
    for errors, condition, row in entries:
        utterance = (shortened(row.id, _MOST_NAME), _joined(row.references), row.word_count)
        snr = None if row.snr_db is None or abs(row.snr_db) > 1000 else round(row.snr_db, 1)
        figures = [utterances.get(utterance, len(utterances)), conditions.get(condition, len(conditions)), errors, snr]
        new = [item for item, known in ((utterance, utterances), (condition, conditions)) if item not in known]
        if (size := sum(map(_size, [[*figures, _LEFT_OFF], *new]))) > room:
            break
        room -= size
        utterances.setdefault(utterance, len(utterances))
        conditions.setdefault(condition, len(conditions))
        rows.append(figures)
    for line, (_, _, row) in zip(rows, entries, strict=False):
        heard: str | int | None = _SAME_AS_SAID
        if row.failure or row.hypotheses != row.references:
            heard = _joined([row.failure] if row.failure else row.hypotheses)
            size = _size(heard)
            heard, room = (heard, room - size) if size <= room else (_LEFT_OFF, room)
        line.append(heard)

    omissions = []
    if missing := len(entries) - len(rows):
        omissions.append(f"{counted(missing, 'row')} of the table of utterances, those with the fewest errors")
    if missing := sum(line[-1] is _LEFT_OFF for line in rows):
        omissions.append(f"what was heard in {counted(missing, 'row')} of the table of utterances")
    data = {"utterances": list(utterances), "conditions": list(conditions), "rows": rows}
    return Utterances(_as_json(data), omissions)


def _joined(texts: list[str]) -> str:
    return shortened(" | ".join(texts), _MOST_TEXT)


def _as_json(value: object) -> Markup:
    return htmlsafe_json_dumps(value, _ENCODER.encode)


def _size(value: object) -> int:
    return len(_as_json(value).encode()) + 1
