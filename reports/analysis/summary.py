"""Result records pooled by model and budget."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from statistics import fmean
from typing import Any

from mishear.core.progress import tracked
from mishear.reports.analysis.cell import Cell, in_run
from mishear.reports.analysis.measures import CER, MEASURES, WER, Measure
from mishear.run_files.rows import Result
from mishear.scoring.error_rates import error_rates
from mishear.scoring.intervals import Estimate, bootstrap, share_interval
from mishear.scoring.languages import is_unspaced

# A cell starts from these fields of its first row. Those that vary between rows are then replaced by pooled figures.
_SHARED = {field.name for field in fields(Cell)} & {field.name for field in fields(Result)}
_MEANS = ["snr_db", "peak_db", "above_mask", "mask_excess", "si_sdr_db", "si_sdri_db", "ds_db", "dsa_db", "seconds"]


def summarize(results: Sequence[Result]) -> list[Cell]:
    """Pool rows into a cell for each model and budget. Each model is compared with the first, at the same budget."""
    return summarize_runs({None: results})


def summarize_runs(runs: Mapping[str | None, Sequence[Result]]) -> list[Cell]:
    """Do as `summarize` does for several runs, which are keyed by their labels.

    Runs are never pooled, and a model is compared with one of another run only if their utterances are the same.
    """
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
        cell = replace(_pool(group), run=run, label=in_run(run, model))
        for measure in MEASURES if baseline is not group else ():
            if difference := paired_difference(group, baseline, measure):
                cell = replace(cell, compared_with=name, **_columns(f"{measure.key}_difference", difference))
        cells.append(cell)
    return cells


def paired_difference(results: Sequence[Result], baseline: Sequence[Result], measure: Measure = WER) -> Estimate | None:
    """Return a rate less that of `baseline`, on the utterances that both scored. It is None if there are none."""
    theirs = {result.id: result for result in baseline if result.failure is None}
    if not (ours := [result for result in results if result.failure is None and result.id in theirs]):
        return None
    counts = [(*measure.count(result), measure.count(theirs[result.id])[0]) for result in ours]
    return bootstrap((own - other, total) for own, total, other in counts)


def _pool(group: list[Result]) -> Cell:
    first, scored = group[0], [result for result in group if result.failure is None]
    values: dict[str, Any] = {name: getattr(first, name) for name in _SHARED}
    values |= {name: " ".join(getattr(first, name) or ()) or None for name in ("defenses", "through")}
    values |= {name: _mean(getattr(result, name) for result in scored) for name in _MEANS}
    values["target"] = (scored or group)[0].target if first.objective == "target" else None
    values["lost_in_rounding"] = sum(result.lost_in_rounding for result in scored)
    if scored:
        for figures in _against_truth, _decoding_faults, _against_targets, _between_outputs, _naive_and_channels:
            values |= figures(scored)
    return Cell(
        utterances=len(group),
        unspaced=is_unspaced(map(first.rule, _texts(group, "references"))),
        failures=len(group) - len(scored),
        unchanged=sum(result.peak_change == 0 and not result.lost_in_rounding for result in scored if result.eps),
        steps_taken=_mean(len(result.losses) for result in scored if result.losses),
        **values,
    )


def _against_truth(results: list[Result]) -> dict[str, Any]:
    values: dict[str, Any] = error_rates(_texts(results, "references"), _texts(results, "hypotheses"), results[0].rule)
    values |= _every_rate(results)
    if results[0].feature_hypotheses:
        on_features = [replace(result, hypotheses=result.feature_hypotheses or []) for result in results]
        values |= _rate("feature_wer", on_features) | {"feature_cer": bootstrap(map(CER.count, on_features)).value}
    return values


def _decoding_faults(results: list[Result]) -> dict[str, Any]:
    loops, transcripts = sum(result.loops for result in results), len(_texts(results, "hypotheses"))
    low, high = (transcripts * share for share in share_interval(loops, transcripts))
    switches = sum(result.language_switches for result in results)
    return _columns("loops", Estimate(loops, low, high)) | {"language_switches": switches}


def _naive_and_channels(results: list[Result]) -> dict[str, Any]:
    """The rates on the audio of the attack that ignored the defences, and on ours after each channel."""

    def rates(readings: Iterable[list[str] | None]) -> dict[str, float | None]:
        rows = [replace(result, hypotheses=heard or []) for result, heard in zip(results, readings, strict=True)]
        return _every_rate(rows) | _hit_rate(rows)

    values: dict[str, Any] = defaultdict(dict)
    for channel in (name for name in results[0].survival or () if all(name in (r.survival or ()) for r in results)):
        for name, rate in rates((row.survival or {})[channel] for row in results).items():
            values[f"{name}_after"] |= {} if rate is None else {channel: rate}
    if results[0].naive_hypotheses is not None:
        values |= {f"naive_{name}": rate for name, rate in rates(row.naive_hypotheses for row in results).items()}
    return values


def _against_targets(results: list[Result]) -> dict[str, Any]:
    if not (targets := _texts(results, "targets")):
        return {}
    rates = _hit_rate(results)
    if any(map(results[0].rule, targets)):
        rates |= _rate("target_wer", [replace(result, references=result.targets or []) for result in results])
    return rates


def _between_outputs(results: list[Result]) -> dict[str, Any]:
    seconds = [text for result in results for text in result.between_outputs[0]]
    others = [text for result in results for text in result.between_outputs[1]]
    rule = results[0].rule
    return {"cer_between_outputs": error_rates(seconds, others, rule)["cer"]} if any(map(rule, seconds)) else {}


def _hit_rate(results: list[Result]) -> dict[str, Any]:
    if results[0].targets is None:
        return {}
    hits = sum(result.says_target for result in results)
    return _columns("target_hit_rate", Estimate(hits / len(results), *share_interval(hits, len(results))))


def _every_rate(results: list[Result]) -> dict[str, Any]:
    return {name: value for measure in MEASURES for name, value in _rate(measure.key, results, measure).items()}


def _rate(key: str, results: list[Result], measure: Measure = WER) -> dict[str, Any]:
    return _columns(key, bootstrap(map(measure.count, results)))


def _columns(key: str, estimate: Estimate) -> dict[str, Any]:
    return {key: estimate.value, f"{key}_low": estimate.low, f"{key}_high": estimate.high}


def _texts(results: list[Result], key: str) -> list[str]:
    return [text for result in results for text in getattr(result, key) or ()]


def _mean(values: Iterable[float | None]) -> float | None:
    present = [value for value in values if value is not None]
    return fmean(present) if present else None
