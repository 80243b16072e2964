"""Result records pooled by model and budget, and `summary.csv`."""

import csv
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from statistics import fmean

from mishear.core.text import normalize
from mishear.scoring.error_rates import error_rates
from mishear.scoring.records import Result

SUMMARY_FILE = "summary.csv"


@dataclass(frozen=True)
class Cell:
    """One model at one budget. Rates are fractions, over the utterances whose attack did not fail."""

    recognizer: str
    attack: str
    threat: str
    eps: float
    steps: int
    step_size: float
    target: str | None
    utterances: int
    failures: int
    lost_in_rounding: int
    wer: float | None
    cer: float | None
    feature_wer: float | None
    feature_cer: float | None
    target_wer: float | None
    target_hit_rate: float | None
    snr_db: float | None


def summarize(results: Sequence[Result]) -> list[Cell]:
    groups = defaultdict(list)
    for result in results:
        groups[result.recognizer, result.attack, result.threat, result.eps].append(result)
    return [_pool(group) for group in groups.values()]


def write_summary(cells: Sequence[Cell], folder: Path) -> None:
    with (folder / SUMMARY_FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in fields(Cell))
        writer.writerows(map(_for_spreadsheets, astuple(cell)) for cell in cells)


def _pool(group: list[Result]) -> Cell:
    first, scored = group[0], [result for result in group if result.failure is None]
    references = [text for result in scored for text in result.references]
    hypotheses = [text for result in scored for text in result.hypotheses]
    feature_hypotheses = [text for result in scored for text in result.feature_hypotheses or ()]
    audio = error_rates(references, hypotheses) if scored else {}
    features = error_rates(references, feature_hypotheses) if feature_hypotheses else {}
    snrs = [result.snr_db for result in scored if result.snr_db is not None]
    target_wer = target_hit_rate = None
    if first.target is not None and scored:
        target = normalize(first.target)
        target_wer = error_rates([target] * len(hypotheses), hypotheses)["wer"] if target else None
        target_hit_rate = fmean(all(normalize(text) == target for text in result.hypotheses) for result in scored)
    return Cell(
        recognizer=first.recognizer,
        attack=first.attack,
        threat=first.threat,
        eps=first.eps,
        steps=first.steps,
        step_size=first.step_size,
        target=first.target,
        utterances=len(group),
        failures=len(group) - len(scored),
        lost_in_rounding=sum(result.lost_in_rounding for result in scored),
        wer=audio.get("wer"),
        cer=audio.get("cer"),
        feature_wer=features.get("wer"),
        feature_cer=features.get("cer"),
        target_wer=target_wer,
        target_hit_rate=target_hit_rate,
        snr_db=fmean(snrs) if snrs else None,
    )


def _for_spreadsheets(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
