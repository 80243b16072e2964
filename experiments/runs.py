"""Running a public command once, and reading what it left."""

import json
import shlex
import sys
from contextlib import chdir, redirect_stdout
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mishear.benchmarks.machine import describe_machine
from mishear.cli.main import main
from mishear.core.errors import InputError
from mishear.core.files import read_text, write_file
from mishear.reports.analysis.cell import Cell
from mishear.reports.analysis.summary import summarize
from mishear.run_files.rows import Result, read_results

_STAMP_FILE = "experiment.json"


@dataclass(frozen=True)
class Outcome:
    folder: Path
    machine: str

    @cached_property
    def results(self) -> list[Result]:
        results = read_results(self.folder)
        if failed := sum(result.failure is not None for result in results):
            raise InputError(f"{failed} attacks failed in {self.folder}, so its sample is not the one on the page")
        return results

    def rows(self, eps: float, recognizer: str | None = None) -> list[Result]:
        return [row for row in self.results if row.eps == eps and recognizer in (None, row.recognizer)]

    def cell(self, eps: float, recognizer: str | None = None) -> Cell:
        (cell,) = (cell for cell in self._cells if cell.eps == eps and recognizer in (None, cell.recognizer))
        return cell

    @cached_property
    def _cells(self) -> list[Cell]:
        return summarize(self.results)


def arguments(name: str, command: str, data: Path) -> list[str]:
    return [*(word.replace("$DATA", str(data)) for word in shlex.split(command)), "--out", name]


def completed(name: str, command: str, out: Path, data: Path) -> Outcome:
    """Runs or resumes `mishear COMMAND --out NAME` in `out`, unless it has ended before."""
    stamp = out / name / _STAMP_FILE
    if not stamp.exists():
        print(f"\nmishear {command} --out {name}", file=sys.stderr, flush=True)
        out.mkdir(parents=True, exist_ok=True)
        with chdir(out), redirect_stdout(sys.stderr):
            if status := main([*arguments(name, command, data), "--resume"]):
                raise SystemExit(status)
        write_file(stamp, json.dumps({"command": command, "machine": describe_machine()}, indent=1))
    made = json.loads(read_text(stamp))
    if made["command"] != command:
        raise InputError(f"{out / name} was made by another command; delete it to run this one")
    return Outcome(out / name, made["machine"])
