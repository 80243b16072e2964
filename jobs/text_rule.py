"""The one text rule of a run that scores models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mishear.core.errors import InputError
from mishear.jobs.scoring_settings import ScoringSettings
from mishear.models.decoding import language_code
from mishear.models.pipeline import Pipeline, apply_text_rule
from mishear.run_files.config import read_config
from mishear.run_files.names import CONFIG_FILE, RESULTS_FILE
from mishear.run_files.rows import read_results
from mishear.scoring.text_rules import BASIC, TextRule

_FIRST_ROWS_WITH_A_RULE = 4


def settled[S: ScoringSettings](settings: S, pipelines: Sequence[Pipeline], rule: TextRule) -> S:
    """Give `rule` to the pipelines, and return the settings that name it. A resumed run keeps the rule that it had."""
    writes_prose = any(pipeline.recognizer.writes_prose for pipeline in pipelines)
    if (
        getattr(settings, "resume", False)
        and settings.folder
        and (earlier := _earlier_rule(settings.folder, rule, writes_prose))
    ):
        if settings.normalizer not in ("auto", earlier.name):
            raise InputError(
                f"cannot resume {settings.out} with other settings: normalizer was {earlier.name} and is now "
                f"{settings.normalizer}; mishear report --normalizer rescores a run"
            )
        rule = earlier
    apply_text_rule(pipelines, rule)
    return replace(settings, normalizer=rule.name, language=language_code(settings.language))  # type: ignore[arg-type]


def _earlier_rule(folder: Path, chosen: TextRule, writes_prose: bool) -> TextRule | None:
    """Rows from before there were rules misread prose, so they bind no run that has a model of prose."""
    if not (folder / CONFIG_FILE).exists():
        return None
    rows = read_results(folder) if (folder / RESULTS_FILE).exists() else []
    if binding := [row for row in rows if row.format_version >= _FIRST_ROWS_WITH_A_RULE or not writes_prose]:
        return binding[0].rule
    name = read_config(folder / CONFIG_FILE).get("normalizer", None if writes_prose else BASIC.name)
    return TextRule(name, chosen.language) if name else None
