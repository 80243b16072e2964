"""`mishear transfer`."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import jsonargparse
from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.attacks.replay import Replay
from mishear.cli import run_folder, scoring_run, text_rule, tracking
from mishear.cli.launch import launched
from mishear.cli.parsing import add_separator_options, command_parser, parse, read_config
from mishear.cli.systems import add_pipeline_options, add_survival_option, channels_to_survive, load_systems
from mishear.cli.trainer import add_trainer_options
from mishear.core.audio import audio_seconds
from mishear.core.errors import InputError
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.corpora.saved_run import open_saved_run
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.robustness_evaluation import Plan
from mishear.models.decoding import DecoderConfig
from mishear.reports.report import Report
from mishear.run_files.facts import read_facts
from mishear.run_files.names import CONFIG_FILE
from mishear.run_files.rows import Result, read_results

log = logging.getLogger(__name__)


def run(argv: Sequence[str]) -> None:
    parser = command_parser("transfer")
    parser.add_argument("run", metavar="RUN", help="The folder of an evaluation that had --save-audio.")
    parser.add_argument("--recognizer", type=str, nargs="+", help="The models to score; the run's own if unset.")
    add_separator_options(parser, several=True)
    add_pipeline_options(parser)
    add_survival_option(parser)
    text_rule.add_normalizer_option(parser)
    parser.add_argument("--out", type=str, required=True, help="A new folder for the scores.")
    run_folder.add_resume_option(parser)
    tracking.add_tracking_option(parser)
    parser.add_class_arguments(LoaderConfig, "loader")
    add_trainer_options(parser, training=False)
    options = parse(parser, argv, run_folder.earlier_settings("transfer", argv), ("recognizer", "separator"))
    with launched(["transfer", *argv], options.trainer) as trainer:
        scoring_run.show(_execute(trainer, parser, options), options)


def _execute(trainer: Trainer, parser: jsonargparse.ArgumentParser, options: Namespace) -> Report | None:
    source = Path(options.run).expanduser()
    run_folder.await_turn(options, Ranks.of(trainer))
    tracking.check_project(options)
    LoaderConfig(**options.loader)  # refuse bad values before the folder is made
    replays = _replays(source, read_results(source))
    rows = [row for replay in replays for row in replay.rows.values()]
    earlier = read_config(source / CONFIG_FILE) if (source / CONFIG_FILE).exists() else {}
    options.language = options.language or earlier.get("language")
    if not options.recognizer:
        _keep_defenses_and_decoder(options, earlier)
    options.recognizer = options.recognizer or list(dict.fromkeys(row.recognizer for row in rows))
    options.separator = options.separator or list(dict.fromkeys(row.separator for row in rows if row.separator))
    systems = load_systems(options, options.recognizer, _rates(options, rows))
    pipelines = [system.pipeline for system in systems]
    text_rule.settle(options, pipelines, text_rule.rule_for_transfer(options, pipelines, rows))

    speakers = len(rows[0].references)
    for system in systems:
        if system.pipeline.streams != speakers:
            raise InputError(
                f"{source} has {speakers} speaker(s) a clip and {system.separator} separates others; change --separator"
            )
    has_sources = any(row.si_sdr_db is not None for row in rows)
    corpus = open_saved_run(source, rows)
    data = MixtureDataModule(corpus, speakers=speakers) if rows[0].separator else SpeechDataModule(corpus)
    data.left_out += facts.left_out if (facts := read_facts(source)) else []
    plan = Plan(replays, [scoring_run.example_id(data)], channels_to_survive(options), has_true_sources=has_sources)
    for row in rows:
        audio_seconds(source / str(row.audio))  # name a bad file before any work is done
    options.separator = options.separator or None
    return scoring_run.score(trainer, [(system, plan) for system in systems], data, parser, options)


def _keep_defenses_and_decoder(options: Namespace, earlier: Mapping[str, Any]) -> None:
    """They belong to the run's own models."""
    options.defense = options.defense or earlier.get("defense")
    if options.beam is None and options.lm is None:
        for field in fields(DecoderConfig):
            options[field.name] = earlier.get(field.name, field.default)


def _rates(options: Namespace, rows: Sequence[Result]) -> dict[str, int | None]:
    """The run's own separators keep the rate that they had there."""
    known = {row.separator: row.separator_rate for row in rows}
    if options.separator_rate is not None and len(set(options.separator) - known.keys()) != 1:
        raise InputError("--separator_rate is for one --separator that the run did not use; give exactly one")
    return {name: known.get(name, options.separator_rate) for name in options.separator}


def _replays(source: Path, results: Sequence[Result]) -> list[Replay]:
    """One for each system and budget."""
    if not results or not all(row.audio for row in results):
        raise InputError(f"{source} did not keep its audio; evaluate again with --save-audio")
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
