"""The saved audio that a report can show. A row's audio counts only if it lies in the folder as the run wrote it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import soundfile

from mishear.core.signals import SAMPLE_RATE
from mishear.reports.analysis.grouping import grouped
from mishear.reports.analysis.run import Run
from mishear.run_files.containment import stays_inside
from mishear.run_files.rows import Result

_MOST_MODELS = 3  # in one figure


def example_rows(run: Run) -> list[Result]:
    """Choose the rows that figures show: one utterance's, at the largest budget under 1 or else at the smallest."""
    if not (saved := [row for row in run.results if row.audio and row.eps and row.failure is None]):
        return []
    budgets = grouped(saved, lambda row: row.budget.severity)
    chosen = max((budget for budget in budgets if budget < 1), default=min(budgets))
    utterances = grouped(budgets[chosen], lambda row: row.id)
    # An utterance that was kept for being among the worst has audio in some of its rows only, and is not typical.
    kept = Counter(row.id for row in run.results if row.audio and row.id in utterances)
    most = max(kept.values())
    typical = [rows for name, rows in utterances.items() if kept[name] == most]
    rows = typical[len(typical) // 2][:_MOST_MODELS]
    return [row for row in rows if has_audio(run.folder, row) and row.clean_audio == rows[0].clean_audio]


def clean_twin(run: Run, row: Result) -> list[Result]:
    """Return a chain's row before the attack, if its streams were kept. It has texts only if eps 0 was run."""
    if not (streams := clean_streams(run.folder, row)):
        return []
    heard = run.heard_clean(row) or []
    return [replace(row, eps=0, snr_db=None, audio=row.clean_audio, stream_audio=streams, hypotheses=heard)]


def has_audio(folder: Path, row: Result) -> bool:
    """Say whether the folder has a row's clean clip, its attacked one and, for a chain, its streams."""
    streams = row.stream_audio or []
    is_complete = len(streams) == (0 if row.separator is None else len(row.references))
    return is_complete and _belong_together(folder, [row.clean_audio, row.audio, *streams])


def clean_streams(folder: Path, row: Result) -> list[str]:
    """Return the paths of a chain's streams of the clean mixture, or none if any is unusable."""
    try:
        paths = row.clean_stream_audio or []
    except IndexError:  # not a path that a run writes
        return []
    return paths if _belong_together(folder, [row.clean_audio, *paths]) else []


def sample_count(folder: Path, name: str | None) -> int:
    """Return a clip's length, or 0 for a file that is missing, damaged, of another format or outside the folder."""
    try:
        if name is None or not stays_inside(folder, name) or not (folder / name).is_file():
            return 0
        header = soundfile.info(folder / name)
    except (soundfile.LibsndfileError, OSError, TypeError, ValueError):
        return 0
    found = header.format, header.subtype, header.samplerate, header.channels
    return header.frames if found == ("WAV", "PCM_16", SAMPLE_RATE, 1) else 0


def _belong_together(folder: Path, names: Sequence[str | None]) -> bool:
    lengths = {sample_count(folder, name) for name in names}
    return len(lengths) == 1 and 0 not in lengths
