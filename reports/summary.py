"""Result records pooled by model and budget."""

import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from mishear.core.progress import tracked
from mishear.core.text import normalize
from mishear.reports.cell import Cell, in_run
from mishear.scoring.error_rates import error_rates, word_count, word_errors
from mishear.scoring.intervals import rate_interval
from mishear.scoring.records import Result

_SETTINGS = [
    "recognizer",
    "separator",
    "decoder",
    "made_against",
    "attack",
    "threat",
    "objective",
    "eps",
    "steps",
    "step_size",
    "restarts",
]
_MEANS = ["snr_db", "peak_db", "above_mask", "mask_excess", "si_sdr_db", "si_sdri_db", "ds_db", "dsa_db", "seconds"]


class Difference(NamedTuple):
    """Of two WERs on the same utterances, with its 95% interval."""

    wer: float
    low: float | None
    high: float | None


def summarize(results: Sequence[Result]) -> list[Cell]:
    """Each model is compared with the first, at the same budget."""
    return summarize_runs({None: results})


def summarize_runs(runs: Mapping[str | None, Sequence[Result]]) -> list[Cell]:
    """Runs are never pooled, and a model is compared with one of another run only if their utterances are the same."""
    groups = defaultdict(list)
    for run, results in runs.items():
        for result in results:
            groups[run, result.model, result.attack, result.threat, result.eps].append(result)
    cells = []
    first_in_run: dict[object, tuple[str, list[Result]]] = {}
    first_on_utterances: dict[object, tuple[str, list[Result]]] = {}
    for (run, model, _, threat, eps), group in tracked(groups.items(), "summarising", len(groups), "conditions"):
        # Ids alone would pair the clips of two corpora that are numbered alike.
        utterances = frozenset((result.id, *result.references) for result in group)
        own_first = first_in_run.setdefault((run, threat, eps), (in_run(run, model), group))
        name, baseline = first_on_utterances.setdefault((utterances, threat, eps), own_first)
        cell = replace(_pool(group), run=run)
        if baseline is not group and (difference := paired_difference(group, baseline)):
            wer, low, high = difference
            cell = replace(
                cell, compared_with=name, wer_difference=wer, wer_difference_low=low, wer_difference_high=high
            )
        cells.append(cell)
    return cells


def paired_difference(results: Sequence[Result], baseline: Sequence[Result]) -> Difference | None:
    theirs = {result.id: result for result in baseline if result.failure is None}
    if not (ours := [result for result in results if result.failure is None and result.id in theirs]):
        return None
    differences = list(map(operator.sub, _errors(ours), _errors([theirs[result.id] for result in ours])))
    words = _words(ours)
    return Difference(sum(differences) / max(sum(words), 1), *rate_interval(differences, words))


def _pool(group: list[Result]) -> Cell:
    first, scored = group[0], [result for result in group if result.failure is None]
    values: dict[str, Any] = {name: getattr(first, name) for name in _SETTINGS}
    values |= {name: " ".join(getattr(first, name) or ()) or None for name in ("defenses", "through")}
    if scored:
        values |= _against_truth(scored) | _against_targets(scored) | _between_outputs(scored) | _other_readings(scored)
    values |= {name: _mean(getattr(result, name) for result in scored) for name in _MEANS}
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
    rates["wer_low"], rates["wer_high"] = rate_interval(_errors(results), _words(results))
    if from_features := _texts(results, "feature_hypotheses"):
        features = error_rates(references, from_features)
        rates |= {"feature_wer": features["wer"], "feature_cer": features["cer"]}
        interval = rate_interval(_errors(results, "feature_hypotheses"), _words(results))
        rates["feature_wer_low"], rates["feature_wer_high"] = interval
    return rates


def _other_readings(results: list[Result]) -> dict[str, Any]:
    """Of the naive attack's audio, and of ours after each channel."""

    def rates(readings: Iterable[list[str] | None]) -> dict[str, float | None]:
        rows = [replace(result, hypotheses=heard or []) for result, heard in zip(results, readings, strict=True)]
        low, high = rate_interval(_errors(rows), _words(rows))
        hits = None if rows[0].targets is None else fmean(row.says_target for row in rows)
        wer = sum(_errors(rows)) / max(sum(_words(rows)), 1)
        return {"wer": wer, "wer_low": low, "wer_high": high, "target_hit_rate": hits}

    values: dict[str, Any] = defaultdict(dict)
    for channel in results[0].survival or ():
        for name, rate in rates((row.survival or {})[channel] for row in results).items():
            values[f"{name}_after"] |= {} if rate is None else {channel: rate}
    if results[0].naive_hypotheses is not None:
        values |= {f"naive_{name}": rate for name, rate in rates(row.naive_hypotheses for row in results).items()}
    return values


def _against_targets(results: list[Result]) -> dict[str, Any]:
    if not (targets := _texts(results, "targets")):
        return {}
    rates: dict[str, Any] = {"target_hit_rate": fmean(result.says_target for result in results)}
    if any(map(normalize, targets)):
        aimed = [replace(result, references=result.targets or []) for result in results]
        rates["target_wer"] = error_rates(targets, _texts(results, "hypotheses"))["wer"]
        rates["target_wer_low"], rates["target_wer_high"] = rate_interval(_errors(aimed), _words(aimed))
    return rates


def _between_outputs(results: list[Result]) -> dict[str, Any]:
    seconds = [text for result in results for text in result.between_outputs[0]]
    others = [text for result in results for text in result.between_outputs[1]]
    return {"cer_between_outputs": error_rates(seconds, others)["cer"]} if any(map(normalize, seconds)) else {}


def _errors(results: list[Result], key: str = "hypotheses") -> list[int]:
    return [word_errors(result.references, getattr(result, key)) for result in results]


def _words(results: list[Result]) -> list[int]:
    return [word_count(result.references) for result in results]


def _texts(results: list[Result], key: str) -> list[str]:
    return [text for result in results for text in getattr(result, key) or ()]


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
