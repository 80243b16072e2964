"""Scoring runs again from their raw texts, so that all are under one text rule."""

from collections.abc import Sequence
from dataclasses import replace

from mishear.reports.analysis.run import Run
from mishear.run_files.rows import Result, rule_for_rows
from mishear.scoring.rule_choice import is_english
from mishear.scoring.text_rules import TextRule


def under_one_rule(runs: Sequence[Run], normalizer: str | None) -> list[Run]:
    """Rescore the runs by `normalizer`. If it is None, runs that agree keep their rule.

    Otherwise, and for "auto", the rule is the English one if any run calls for it and all are in English.
    """
    scored = [run.results for run in runs if run.results]
    names = {rows[0].normalizer for rows in scored}
    if normalizer is None and len(names) <= 1:
        return list(runs)
    if normalizer in (None, "auto"):
        if normalizer == "auto":
            names = {rule_for_rows("auto", rows).name for rows in scored}
        all_english = all(is_english(rule_for_rows("english", rows).language) for rows in scored)
        normalizer = "english" if "english" in names and all_english else "basic"
    return [_rescored(run, rule_for_rows(normalizer, run.results)) if run.results else run for run in runs]


def _rescored(run: Run, rule: TextRule) -> Run:
    def under_rule(rows: Sequence[Result]) -> list[Result]:
        return [replace(row, normalizer=rule.name, language=rule.language) for row in rows]

    if rule.name == (own := run.results[0].normalizer):
        return run
    return replace(run, results=under_rule(run.results), controls=under_rule(run.controls), attacked_under=own)
