"""Moving rows out of a run, whole and with their audio, into a folder that `mishear report` reads as a run."""

from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from mishear.core.files import read_text, write_file
from mishear.run_files.containment import holds_file
from mishear.run_files.names import (
    CHECKS_FILE,
    CONFIG_FILE,
    CONTROLS_FILE,
    PAGE_FILE,
    RESULTS_FILE,
    SET_ASIDE,
    SUMMARY_FILE,
)
from mishear.run_files.rows import Result, gather_results, read_results

_DERIVED = (SUMMARY_FILE, PAGE_FILE, CHECKS_FILE)  # they would still show the rows that have gone


def set_aside(folder: Path, name: str, is_leaving: Callable[[Result], bool], files: Collection[str] = ()) -> int:
    """Move the rows that `is_leaving` picks, and `files`, to `set-aside/NAME`. Return the number of rows.

    Everything is copied before anything is removed, so after a kill at any moment the same call ends the work.
    """
    gather_results(folder)
    tables = {table: _rows_by_line(folder, table) for table in (RESULTS_FILE, CONTROLS_FILE)}
    leaving = {line: row for rows in tables.values() for line, row in rows.items() if is_leaving(row)}
    if not leaving and not files:
        return 0
    place, moved = folder / SET_ASIDE / name, {*_audio_of(leaving.values()), *files, *_DERIVED}
    for file in sorted({*moved, CONFIG_FILE}):
        if holds_file(folder, file) and not (place / file).exists():
            write_file(place / file, (folder / file).read_bytes())
    for table, rows in tables.items():
        if lines := [line for line in rows if line in leaving]:
            _write_lines(place / table, dict.fromkeys([*_rows_by_line(place, table), *lines]))
    for table, rows in tables.items():
        if rows:
            _write_lines(folder / table, [line for line in rows if line not in leaving])
    still_used = _audio_of(row for line, row in tables[RESULTS_FILE].items() if line not in leaving)
    for file in moved - still_used:
        if holds_file(folder, file):
            (folder / file).unlink()
    return len(leaving)


def _rows_by_line(folder: Path, table: str) -> dict[str, Result]:
    """The lines are moved as they were written, whatever their version."""
    if not (folder / table).exists():
        return {}
    return dict(zip(filter(None, read_text(folder / table).split("\n")), read_results(folder, table), strict=True))


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    write_file(path, "".join(f"{line}\n" for line in lines))


def _audio_of(rows: Iterable[Result]) -> set[str]:
    groups = (
        group
        for row in rows
        for group in ([row.audio, row.clean_audio], row.stream_audio, row.clean_stream_audio, row.source_audio)
    )
    return {file for group in groups for file in group or () if file}
