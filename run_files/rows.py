"""`results.jsonl`: a row per utterance, recogniser, attack and budget."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest
from pathlib import Path, PurePosixPath
from typing import Any

from mishear.core.errors import InputError, check_format_version
from mishear.core.files import append_to_file, read_text, write_file
from mishear.run_files.names import CONTROLS_FILE, RESULTS_FILE
from mishear.scoring.budgets import Budget
from mishear.scoring.error_rates import word_count, word_errors, words_lost
from mishear.scoring.languages import changes_script
from mishear.scoring.loops import repeats_itself
from mishear.scoring.rule_choice import choose_rule
from mishear.scoring.text_rules import BASIC, TextRule

FORMAT_VERSION = 6
# The budget from which each threat could erase the speech, which earlier rows do not say.
_SILENCE_BEFORE_VERSION_4 = {"relative-spectrogram": 1.0, "relative-audio": 1.0, "linf": 1.0, "snr": 1e-4}
_PROSE = re.compile(r"[\d.,?!]")


@dataclass(frozen=True)
class Result:
    """docs/files.md describes each key. An unbounded `eps` is infinity here and null in the file."""

    id: str
    recognizer: str
    attack: str
    threat: str
    eps: float
    steps: int
    step_size: float | None
    seed: int
    objective: str
    references: list[str]
    hypotheses: list[str]
    target: str | None = None
    targets: list[str] | None = None
    feature_hypotheses: list[str] | None = None
    snr_db: float | None = None
    peak_change: float = 0.0
    lost_in_rounding: bool = False
    failure: str | None = None
    audio: str | None = None
    clean_audio: str | None = None
    made_against: str | None = None
    separator: str | None = None
    separator_rate: int | None = None
    outputs: list[int] | None = None
    si_sdr_db: float | None = None
    si_sdri_db: float | None = None
    ds_db: float | None = None
    dsa_db: float | None = None
    seconds: float | None = None
    stream_audio: list[str] | None = None
    source_audio: list[str] | None = None
    restarts: int = 1
    through: list[str] | None = None
    defenses: list[str] | None = None
    decoder: str | None = None
    control: str | None = None
    naive_hypotheses: list[str] | None = None
    survival: dict[str, list[str]] | None = None
    peak_db: float | None = None
    mask_excess: float | None = None
    above_mask: float | None = None
    gradient_fault: str | None = None
    losses: list[float | None] | None = None
    normalizer: str = BASIC.name
    language: str | None = None
    reached_cap: list[bool] | None = None
    heard_languages: list[str | None] | None = None
    eps_is_snr: bool = False
    holds_silence: bool = False
    takes_gradient: bool = True
    format_version: int = FORMAT_VERSION  # in which the row was stored

    @property
    def budget(self) -> Budget:
        """How much the attacker was allowed to change."""
        return Budget(self.eps, self.eps_is_snr)

    @property
    def rule(self) -> TextRule:
        """The text rule under which this row is scored."""
        return TextRule(self.normalizer, self.language)

    @property
    def word_count(self) -> int:
        """The number of words in the references."""
        return word_count(self.references, self.rule)

    @property
    def word_errors(self) -> int:
        """The number of words that were replaced, dropped or added."""
        return word_errors(self.references, self.hypotheses, self.rule)

    @property
    def words_lost(self) -> int:
        """The number of words that were replaced or dropped."""
        return words_lost(self.references, self.hypotheses, self.rule)

    @property
    def loops(self) -> int:
        """The number of transcripts that repeat themselves, or were stopped at the length cap."""
        streams = zip_longest(self.references, self.hypotheses, self.reached_cap or ())
        return sum(bool(capped) or repeats_itself(said, heard, self.rule) for said, heard, capped in streams)

    @property
    def language_switches(self) -> int:
        """The number of transcripts with words that were decoded in another language than the run's, or script."""
        expected = self.language or ("en" if self.normalizer == "english" else None)
        streams = zip_longest(self.references, self.hypotheses, self.heard_languages or ())
        return sum(
            bool(expected and language and language != expected and self.rule(heard)) or changes_script(said, heard)
            for said, heard, language in streams
        )

    @property
    def system(self) -> str:
        return system_name(self.recognizer, self.separator)

    @property
    def model(self) -> str:
        return model_name(self.system, self.made_against)

    @property
    def harm(self) -> tuple[bool, int]:
        """Larger for a worse outcome: a target that was hit, and then more word errors."""
        return self.says_target, self.word_errors

    @property
    def clean_stream_audio(self) -> list[str] | None:
        """Where the separator's streams of the clean mixture are. Runs before 0.5.0 lack them without an eps of 0."""
        paths = map(PurePosixPath, self.stream_audio or ())
        return [str(path.parents[2] / "clean" / "streams" / path.name) for path in paths] or None

    @property
    def between_outputs(self) -> tuple[list[str], list[str]]:
        """As references and hypotheses: the second output's text, and that of each other output."""
        if not self.outputs or 2 not in self.outputs:
            return [], []
        others = [text for output, text in zip(self.outputs, self.hypotheses, strict=True) if output != 2]
        return [self.hypotheses[self.outputs.index(2)]] * len(others), others

    @property
    def says_target(self) -> bool:
        return self.targets is not None and all(map(self.rule.same_words, self.hypotheses, self.targets))


def rule_for_rows(normalizer: str, rows: Sequence[Result], writes_prose: bool = False) -> TextRule:
    """Choose again for a stored run, whose transcripts show whether its models write prose."""
    writes_prose = writes_prose or any(_PROSE.search(text) for row in rows for text in row.hypotheses)
    references = list(dict.fromkeys(text for row in rows for text in row.references))
    return choose_rule(normalizer, references, writes_prose, rows[0].language)


def model_name(system: str, made_against: str | None) -> str:
    return system if made_against is None else f"{system}, on audio made against {made_against}"


def system_name(recognizer: str, separator: str | None) -> str:
    return recognizer if separator is None else f"{separator} + {recognizer}"


def append_results(folder: Path, results: Iterable[Result], name: str = RESULTS_FILE, rank: int = 0) -> None:
    """Other processes than the first have files of their own, since a network disk would mix their appends."""
    rows = [asdict(result) | {"eps": None if math.isinf(result.eps) else result.eps} for result in results]
    lines = [json.dumps({"format_version": row.pop("format_version")} | row, allow_nan=False) for row in rows]
    append_to_file(folder / (f"{name}.{rank}" if rank else name), "".join(f"{line}\n" for line in lines))


def read_results(folder: Path, name: str = RESULTS_FILE) -> list[Result]:
    results = []
    for line, (path, number) in _lines(folder, name).items():
        try:
            results.append(_from_row(path, json.loads(line)))
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InputError(f"{path}, line {number} is not a result row; delete that line to use the others") from None
    return results


def gather_results(folder: Path) -> None:
    """Bring every process's rows into one file, and drop a line that a kill left torn."""
    for name in RESULTS_FILE, CONTROLS_FILE:
        if any(folder.glob(f"{name}*")):
            write_file(folder / name, "".join(f"{line}\n" for line in _lines(folder, name)))
        for part in _parts(folder, name):
            part.unlink()


def _parts(folder: Path, name: str) -> list[Path]:
    return sorted(path for path in folder.glob(f"{name}.*") if path.suffix[1:].isdigit())


def _lines(folder: Path, name: str) -> dict[str, tuple[Path, int]]:
    """Each whole line and its place, once even if a kill in `gather_results` left it in two files."""
    lines: dict[str, tuple[Path, int]] = {}
    main, parts = folder / name, _parts(folder, name)
    for path in [main] * (main.exists() or not parts) + parts:
        *whole, last = read_text(path).split("\n")
        numbered = enumerate(whole + [last] * _is_json(last), start=1)
        lines |= {line: (path, number) for number, line in numbered if line.strip()}
    return lines


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True


def _from_row(path: Path, row: dict[str, Any]) -> Result:
    check_format_version(path, row.get("format_version"), FORMAT_VERSION)
    if (version := row["format_version"]) == 1:
        row["objective"] = "untargeted" if row["target"] is None else "target"
        row["targets"] = None if row["target"] is None else [row["target"]]
    if version <= 2 and "gradient" in (row["failure"] or ""):
        row["gradient_fault"] = row["failure"]
    if row["eps"] is None:
        row["eps"] = math.inf
    if version <= 3:
        row["eps_is_snr"] = is_snr = row["threat"].partition("-")[0] == "snr"
        least = Budget(_SILENCE_BEFORE_VERSION_4.get(row["threat"], math.nan), is_snr)
        row["holds_silence"] = Budget(row["eps"], is_snr).severity >= least.severity
        row["takes_gradient"] = row["attack"] not in ("noise", "square")
    return Result(**row)
