"""Result records pooled by model and budget, and `summary.csv`."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from statistics import fmean
from typing import Any

from mishear.core.text import normalize, same_words
from mishear.scoring.error_rates import error_rates
from mishear.scoring.records import Result, system_name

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
    wer: float | None = None
    cer: float | None = None
    feature_wer: float | None = None
    feature_cer: float | None = None
    target_wer: float | None = None
    target_hit_rate: float | None = None
    snr_db: float | None = None
    objective: str | None = None
    separator: str | None = None
    made_against: str | None = None
    mer: float | None = None
    wil: float | None = None
    wip: float | None = None
    hits: int | None = None
    substitutions: int | None = None
    deletions: int | None = None
    insertions: int | None = None
    cer_between_outputs: float | None = None
    si_sdr_db: float | None = None
    si_sdri_db: float | None = None
    ds_db: float | None = None
    dsa_db: float | None = None
    steps_taken: float | None = None
    seconds: float | None = None
    unchanged: int = 0

    @property
    def model(self) -> str:
        system = system_name(self.recognizer, self.separator)
        return system if self.made_against is None else f"{system}, on audio made against {self.made_against}"


def summarize(results: Sequence[Result]) -> list[Cell]:
    groups = defaultdict(list)
    for result in results:
        groups[result.system, result.made_against, result.attack, result.threat, result.eps].append(result)
    return [_pool(group) for group in groups.values()]


def write_summary(cells: Sequence[Cell], folder: Path) -> None:
    with (folder / SUMMARY_FILE).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(field.name for field in fields(Cell))
        writer.writerows(map(_for_spreadsheets, astuple(cell)) for cell in cells)


def says_target(result: Result) -> bool:
    return result.targets is not None and all(map(same_words, result.hypotheses, result.targets))


def _pool(group: list[Result]) -> Cell:
    first, scored = group[0], [result for result in group if result.failure is None]
    settings = ("recognizer", "attack", "threat", "eps", "steps", "step_size", "objective", "separator", "made_against")
    values: dict[str, Any] = {name: getattr(first, name) for name in settings}
    if scored:
        values |= _against_truth(scored) | _against_targets(scored) | _between_outputs(scored)
    for name in ("snr_db", "si_sdr_db", "si_sdri_db", "ds_db", "dsa_db", "seconds"):
        values[name] = _mean(getattr(result, name) for result in scored)
    return Cell(
        target=next((result.target for result in scored), first.target) if first.objective == "target" else None,
        utterances=len(group),
        failures=len(group) - len(scored),
        lost_in_rounding=sum(result.lost_in_rounding for result in scored),
        unchanged=sum(result.peak_change == 0 and not result.lost_in_rounding for result in scored if result.eps),
        steps_taken=_mean(len(result.losses) for result in scored if result.losses),
        **values,
    )


def _against_truth(results: list[Result]) -> dict[str, Any]:
    references = _texts(results, "references")
    rates: dict[str, Any] = error_rates(references, _texts(results, "hypotheses"))
    if from_features := _texts(results, "feature_hypotheses"):
        features = error_rates(references, from_features)
        rates |= {"feature_wer": features["wer"], "feature_cer": features["cer"]}
    return rates


def _against_targets(results: list[Result]) -> dict[str, Any]:
    if not (targets := _texts(results, "targets")):
        return {}
    wer = error_rates(targets, _texts(results, "hypotheses"))["wer"] if any(map(normalize, targets)) else None
    return {"target_wer": wer, "target_hit_rate": fmean(map(says_target, results))}


def _between_outputs(results: list[Result]) -> dict[str, Any]:
    """Each other output's text, with the second output's as the reference."""
    pairs = [
        (result.hypotheses[result.outputs.index(2)], text)
        for result in results
        if result.outputs and 2 in result.outputs
        for output, text in zip(result.outputs, result.hypotheses, strict=True)
        if output != 2
    ]
    seconds, others = [second for second, _ in pairs], [other for _, other in pairs]
    return {"cer_between_outputs": error_rates(seconds, others)["cer"]} if any(map(normalize, seconds)) else {}


def _texts(results: list[Result], key: str) -> list[str]:
    return [text for result in results for text in getattr(result, key) or ()]


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None


def _for_spreadsheets(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.6g}"
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
