"""The rows that one system already has in a run's folder."""

from collections.abc import Sequence
from pathlib import Path

from mishear.run_files.names import CONTROLS_FILE, RESULTS_FILE
from mishear.run_files.rows import Result, append_results, read_results


class Ledger:
    def __init__(self, folder: Path, system: str) -> None:
        self.folder = folder
        self.results: dict[tuple[str | None, float, str], Result] = {}
        self.controls: set[tuple[str | None, str]] = set()  # role and id
        self.clean_audio: dict[str, Path] = {}  # by id, as the rows of any system name it
        for name in RESULTS_FILE, CONTROLS_FILE:
            if (folder / name).exists():
                rows = read_results(folder, name)
                self._note([row for row in rows if row.system == system])
                self.clean_audio |= {r.id: folder / r.clean_audio for r in rows if r.clean_audio and not r.made_against}

    def result(self, made_against: str | None, eps: float, utterance: str) -> Result | None:
        return self.results.get((made_against, eps, utterance))

    def append(self, rows: Sequence[Result], rank: int) -> None:
        append_results(self.folder, rows, RESULTS_FILE if rows[0].control is None else CONTROLS_FILE, rank)
        self._note(rows)

    def _note(self, rows: Sequence[Result]) -> None:
        self.results |= {(row.made_against, row.eps, row.id): row for row in rows if row.control is None}
        self.controls |= {(row.control, row.id) for row in rows if row.control is not None}
