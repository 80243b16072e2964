"""The rows that one system already has in a run's folder."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mishear.run_files.names import CONTROLS_FILE, RESULTS_FILE
from mishear.run_files.rows import Result, append_results, read_results


class Ledger:
    """Rows are appended to `folder` as they come. Without one, they are only kept in `added`."""

    def __init__(self, folder: Path | None, system: str) -> None:
        self.folder = folder
        self.results: dict[tuple[str | None, float, str], Result] = {}  # by `made_against`, eps and id
        self.controls: set[tuple[str | None, str]] = set()  # role and id
        self.clean_audio: dict[str, Path] = {}  # by id, as the rows of any system name it
        self.added: list[Result] = []
        for name in RESULTS_FILE, CONTROLS_FILE:
            if folder and (folder / name).exists():
                rows = read_results(folder, name)
                self._note([row for row in rows if row.system == system])
                rows.sort(key=lambda row: not row.eps)  # clean rows win, since a prefix's copy starts with silence
                self.clean_audio |= {r.id: folder / r.clean_audio for r in rows if r.clean_audio and not r.made_against}

    @staticmethod
    def sorted_out(rows: Iterable[Result]) -> tuple[list[Result], list[Result]]:
        """Return the results and the controls among `rows`."""
        rows = list(rows)
        return [row for row in rows if row.control is None], [row for row in rows if row.control is not None]

    def append(self, rows: Sequence[Result], rank: int) -> None:
        """Keep one batch's results, or its controls."""
        if self.folder:
            append_results(self.folder, rows, RESULTS_FILE if rows[0].control is None else CONTROLS_FILE, rank)
        self.added += rows
        self._note(rows)

    def _note(self, rows: Sequence[Result]) -> None:
        self.results |= {(row.made_against, row.eps, row.id): row for row in rows if row.control is None}
        self.controls |= {(row.control, row.id) for row in rows if row.control is not None}
