"""`results.jsonl`: a row per utterance, recogniser, attack and budget."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from mishear.core.errors import check_format_version

FORMAT_VERSION = 1
RESULTS_FILE = "results.jsonl"


@dataclass(frozen=True)
class Result:
    """docs/files.md describes each key."""

    id: str
    recognizer: str
    attack: str
    threat: str
    eps: float
    steps: int
    step_size: float
    seed: int
    target: str | None
    references: list[str]
    hypotheses: list[str]
    feature_hypotheses: list[str] | None
    snr_db: float | None
    peak_change: float
    lost_in_rounding: bool
    failure: str | None
    audio: str | None
    clean_audio: str | None


def append_results(folder: Path, results: Iterable[Result]) -> None:
    lines = [json.dumps({"format_version": FORMAT_VERSION} | asdict(result), allow_nan=False) for result in results]
    with (folder / RESULTS_FILE).open("a", encoding="utf-8") as file:
        file.write("".join(f"{line}\n" for line in lines))


def read_results(folder: Path) -> list[Result]:
    path, results = folder / RESULTS_FILE, []
    for row in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
        check_format_version(path, row.pop("format_version", None), FORMAT_VERSION)
        results.append(Result(**row))
    return results
