"""`transfer`: the audio that an evaluation saved, scored on other models."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from mishear.attacks.replay import Replay
from mishear.core.audio import audio_seconds
from mishear.core.errors import InputError
from mishear.datamodules import LoaderConfig, MixtureDataModule, SpeechDataModule
from mishear.datamodules.corpora.saved_run import open_saved_run
from mishear.jobs import scoring_run, text_rule
from mishear.jobs.run import started
from mishear.jobs.scoring_settings import ScoringSettings
from mishear.jobs.settings import LongRunSettings, PathName, with_keywords
from mishear.jobs.systems import Models, by_name, left_as_found
from mishear.lightning_modules.plan import Plan
from mishear.models import Pipeline, Separator
from mishear.models.decoding import DecoderConfig, language_code
from mishear.reports.report import Report
from mishear.run_files.config import read_config
from mishear.run_files.facts import read_facts
from mishear.run_files.names import CONFIG_FILE
from mishear.run_files.rows import Result, read_results, rule_for_rows
from mishear.scoring.rule_choice import choose_rule
from mishear.scoring.text_rules import TextRule

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TransferSettings(ScoringSettings, LongRunSettings):
    """The arguments of `transfer`.

    Args:
        run: The folder of an evaluation that had save_audio.
        models: The recognisers to score. If unset, the run's own, with its defences and decoder.
        separator: The separators, behind each of which every recogniser is tried. If unset, the run's own.
        loader: A `LoaderConfig`, or a dict of some of its fields.
    """

    command = "transfer"

    run: PathName = field(metadata={"positional": "RUN"})
    models: Models | None = field(default=None, metadata={"key": "recognizer", "several": True})
    _: KW_ONLY
    separator: Separator | PathName | Sequence[Separator | PathName] | None = field(  # type: ignore[assignment]
        default=None, metadata={"key": "separator"}
    )
    loader: LoaderConfig = field(default_factory=LoaderConfig)


def run_transfer(settings: TransferSettings) -> Report:
    """Score the audio that an evaluation saved on other models, without attacking again.

    It returns a `Report`, which prints as tables. Without `out`, no file is written.
    """
    with started(run_transfer, settings) as run, left_as_found(settings.models, settings.separator):
        source = Path(settings.run).expanduser()
        replays = _replays(source, read_results(source))
        rows = [row for replay in replays for row in replay.rows.values()]
        settings = _with_the_runs_own(run.settings, source, rows)
        rates = {row.separator: row.separator_rate for row in rows if row.separator}  # as they were in the run
        if settings.separator_rate is not None and len(by_name(settings.separator).keys() - rates.keys()) != 1:
            raise InputError("--separator_rate is for one --separator that the run did not use; give exactly one")
        systems, speakers = settings.systems(settings.models or [], rates), len(rows[0].references)
        pipelines = [system.pipeline for system in systems]
        settings = text_rule.settled(settings, pipelines, _rule(settings, pipelines, rows))
        for system in systems:
            if system.pipeline.streams != speakers:
                raise InputError(
                    f"{source} has {speakers} speaker(s) a clip and {system.separator} separates others; "
                    "change --separator"
                )
        # The clean audio of a prefix's row starts with silence, which that of a clean row does not.
        corpus = open_saved_run(source, [row for row in rows if not row.eps] or rows)
        data = MixtureDataModule(corpus, speakers=speakers) if rows[0].separator else SpeechDataModule(corpus)
        data.left_out += facts.left_out if (facts := read_facts(source)) else []
        saved_ids = [scoring_run.example_id(data)] if run.folder else []
        plan = Plan(
            replays, saved_ids, settings.channels(), has_true_sources=any(r.si_sdr_db is not None for r in rows)
        )
        for row in rows:
            audio_seconds(source / str(row.audio))  # name a bad file before any work is done
        settings = replace(
            settings, models=list(by_name(settings.models)), separator=list(by_name(settings.separator)) or None
        )
        return scoring_run.score(run, settings, [(system, plan) for system in systems], data)[0]


transfer = with_keywords(TransferSettings, run_transfer)


def _with_the_runs_own(settings: TransferSettings, source: Path, rows: Sequence[Result]) -> TransferSettings:
    """Fill in what was left unset. The run's defences and decoder belong to its own models."""
    earlier = read_config(source / CONFIG_FILE) if (source / CONFIG_FILE).exists() else {}
    own: dict[str, Any] = {
        "language": earlier.get("language"),
        "separator": list(dict.fromkeys(r.separator for r in rows if r.separator)),
    }
    if not settings.models:
        own |= {"models": list(dict.fromkeys(row.recognizer for row in rows)), "defense": earlier.get("defense")}
        if settings.beam is None and settings.lm is None:
            settings = replace(
                settings, **{key: earlier.get(key, value) for key, value in asdict(DecoderConfig()).items()}
            )
    return replace(settings, **{name: getattr(settings, name) or value for name, value in own.items()})


def _rule(settings: TransferSettings, pipelines: Sequence[Pipeline], rows: Sequence[Result]) -> TextRule:
    """That of the source's rows, unless the settings name another or only a new model writes prose."""
    rule, normalizer = rows[0].rule, settings.normalizer
    language = language_code(settings.language) or rule.language
    if normalizer == "auto" and rule.name == rule_for_rows("auto", rows).name == "basic":
        references = [text for row in rows for text in row.references]
        return choose_rule("auto", references, any(p.recognizer.writes_prose for p in pipelines), language)
    return TextRule(rule.name if normalizer == "auto" else normalizer, language)


def _replays(source: Path, results: Sequence[Result]) -> list[Replay]:
    """One for each system and budget."""
    if not results or not all(row.audio for row in results):
        raise InputError(f"{source} did not keep its audio; evaluate again with --save_audio")
    groups: dict[tuple[str, float], dict[str, Result]] = defaultdict(dict)
    for row in results:
        groups[row.made_against or row.system, row.eps][row.id] = row
    # Systems run in turn, so in a stopped run the first got furthest, and a later one is whole or is left out.
    systems, budgets = list(dict.fromkeys(system for system, _ in groups)), sorted({eps for _, eps in groups})
    finished = {system: set.intersection(*(set(groups[system, eps]) for eps in budgets)) for system in systems}
    ids = finished[systems[0]]
    whole = [system for system in systems if finished[system] == ids]
    if len(whole) < len(systems) or len(ids) < len({row.id for row in results}):
        log.warning(
            "%s was stopped early; using the %d utterance(s) finished against %s.", source, len(ids), ", ".join(whole)
        )
    return [
        Replay(source, {name: row for name, row in groups[system, eps].items() if name in ids})
        for system in whole
        for eps in budgets
    ]
