"""`--normalizer`: the one text rule of a run that scores models."""

from collections.abc import Sequence

import jsonargparse
from jsonargparse import Namespace

from mishear.cli import run_folder
from mishear.cli.parsing import read_config
from mishear.core.errors import InputError
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline
from mishear.run_files.names import CONFIG_FILE, RESULTS_FILE
from mishear.run_files.rows import Result, read_results, rule_for_rows
from mishear.scoring.rule_choice import NORMALIZERS, choose_rule, is_english
from mishear.scoring.text_rules import BASIC, TextRule

_FIRST_ROWS_WITH_A_RULE = 4


def add_normalizer_option(parser: jsonargparse.ArgumentParser) -> None:
    """Add the flag to a command that scores."""
    parser.add_argument(
        "--normalizer",
        choices=NORMALIZERS,
        default="auto",
        help="The text rule. auto is english for English if a model writes prose or a reference has digits.",
    )


def rule_for_speech(options: Namespace, pipelines: Sequence[Pipeline], references: Sequence[str]) -> TextRule:
    """Return the rule that the options, the models and the references call for."""
    # A reference may be a model's own transcript, which knows its language.
    languages = [p.recognizer.language for p in pipelines] + [getattr(text, "language", None) for text in references]
    language = options.language or next((code for code in languages if not is_english(code)), None)
    return choose_rule(options.normalizer, references, _any_writes_prose(pipelines), language)


def rule_for_transfer(options: Namespace, pipelines: Sequence[Pipeline], rows: Sequence[Result]) -> TextRule:
    """Return the rule of the source's `rows`, unless the options name another or only a new model writes prose."""
    rule, normalizer = rows[0].rule, options.normalizer
    if normalizer == "auto" and rule.name == rule_for_rows("auto", rows).name == "basic":
        return choose_rule("auto", _references(rows), _any_writes_prose(pipelines), options.language or rule.language)
    return TextRule(rule.name if normalizer == "auto" else normalizer, options.language or rule.language)


def settle(options: Namespace, pipelines: Sequence[Pipeline], rule: TextRule) -> None:
    """Give `rule` to the pipelines, and its name to `options` for config.yaml. A resumed run keeps the rule it had."""
    if options.get("resume") and (earlier := _earlier_rule(options, rule, _any_writes_prose(pipelines))):
        if options.normalizer not in ("auto", earlier.name):
            raise InputError(
                f"cannot resume {options.out} with other settings: normalizer was {earlier.name} and is now "
                f"{options.normalizer}; mishear report --normalizer rescores a run"
            )
        rule = earlier
    options.normalizer = rule.name
    for pipeline in pipelines:
        pipeline.text_rule, model = rule, pipeline.recognizer
        # Labels must read numerals as the rule does. A decoder such as Whisper's stays as the user set it.
        if isinstance(model, CtcRecognizer) and model.language is None and not is_english(rule.language):
            pipeline.recognizer = model.in_language(str(rule.language))


def _earlier_rule(options: Namespace, chosen: TextRule, writes_prose: bool) -> TextRule | None:
    """Rows from before there were rules misread prose, so they bind no run that has a model of prose."""
    folder = run_folder.path_of(options)
    if not (folder / CONFIG_FILE).exists():
        return None
    rows = read_results(folder) if (folder / RESULTS_FILE).exists() else []
    if binding := [row for row in rows if row.format_version >= _FIRST_ROWS_WITH_A_RULE or not writes_prose]:
        return binding[0].rule
    name = read_config(folder / CONFIG_FILE).get("normalizer", None if writes_prose else BASIC.name)
    return TextRule(name, chosen.language) if name else None


def _any_writes_prose(pipelines: Sequence[Pipeline]) -> bool:
    return any(pipeline.recognizer.writes_prose for pipeline in pipelines)


def _references(rows: Sequence[Result]) -> list[str]:
    return [text for row in rows for text in row.references]
