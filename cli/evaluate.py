"""`mishear evaluate`."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import jsonargparse
from jsonargparse import Namespace
from pytorch_lightning import Trainer

from mishear.attacks.settings import AttackSettings
from mishear.cli import planning, run_folder, scoring_run, text_rule, tracking
from mishear.cli.launch import launched
from mishear.cli.parsing import add_data_options, add_separator_options, command_parser, parse
from mishear.cli.systems import Loaded, add_pipeline_options, load_systems, one_separator
from mishear.cli.trainer import add_trainer_options
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.datamodules.batching import LoaderConfig
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Corpus, Split, check_apart
from mishear.datamodules.mixing.options import MixtureOptions
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule
from mishear.lightning_modules.ranks import Ranks
from mishear.models.pipeline import Pipeline
from mishear.reports.report import Report

LISTS = ("recognizer", "eps", "target")
_MOST_FITTED = 5000  # utterances; every one is decoded before the run starts


def build_parser() -> jsonargparse.ArgumentParser:
    parser = command_parser("evaluate")
    add = parser.add_argument
    add("--recognizer", type=str, nargs="+", required=True, help="Model names, Hugging Face ids or files.")
    add_separator_options(parser)
    add_pipeline_options(parser)
    add_data_options(parser)
    add("--split", type=Split, default="test", help="The part of a whole corpus to use.")
    add("--max_seconds", "--max-seconds", type=float | None, help="Leave out longer clips, before --limit applies.")
    add("--librispeech", type=str | None, help="LibriSpeech's folder, for Libri2Mix's transcripts and sources.")
    add("--noise", type=str | None, help="A WHAM! folder or any folder of noise, to add to mixtures.")
    add(
        "--noise_snr",
        "--noise-snr",
        type=float,
        default=MixtureOptions.noise_snr,
        help="In dB, where no recipe sets it.",
    )
    add("--mix_rate", "--mix-rate", type=int | None, help="8000 for Libri2Mix's 8 kHz version; 16000 if unset.")
    planning.add_planning_options(parser, budgets="The threat's own sweep", checks="a tenth, and at most 32,")
    add("--fit_data", "--fit-data", type=str | None, help="What universal is fitted on; the training split if unset.")
    add("--save_audio", "--save-audio", action="store_true", help="Keep every clip, not only the worst and an example.")
    run_folder.add_resume_option(parser)
    tracking.add_tracking_option(parser)
    parser.add_class_arguments(LoaderConfig, "loader")
    add_trainer_options(parser, training=False)
    return parser


def run(argv: Sequence[str]) -> None:
    parser = build_parser()
    options = parse(parser, argv, run_folder.earlier_settings("evaluate", argv), LISTS)
    with launched(["evaluate", *argv], options.trainer) as trainer:
        scoring_run.show(execute(trainer, parser, options), options)


def execute(
    trainer: Trainer, parser: jsonargparse.ArgumentParser, options: Namespace, loaded: Loaded | None = None
) -> Report | None:
    run_folder.await_turn(options, Ranks.of(trainer))
    tracking.check_project(options)
    settings = planning.attack_settings(options)
    systems = load_systems(options, options.recognizer, one_separator(options), loaded)
    pipelines = [system.pipeline for system in systems]
    settings = planning.settle(options, settings, pipelines)

    corpus = open_corpus(options.data, _mixtures(options))
    text_checks = planning.text_checks(options, settings, pipelines)
    data = _data_module(
        corpus, options, pipelines[0], test_split=options.split, limit=options.limit, text_checks=text_checks
    )
    speech = data.speech(options.split)
    references = [text for utterance in speech.utterances for text in utterance.texts]
    text_rule.settle(options, pipelines, text_rule.rule_for_speech(options, pipelines, references))
    saved_ids = [u.id for u in speech.utterances] if options.save_audio else [scoring_run.example_id(data)]
    plans = [
        planning.plan(options, settings, pipeline, speech, saved_ids, _fitting(options, settings, pipeline, data))
        for pipeline in pipelines
    ]
    return scoring_run.score(trainer, list(zip(systems, plans, strict=True)), data, parser, options)


def _mixtures(options: Namespace) -> MixtureOptions:
    return MixtureOptions(**{field.name: options[field.name] for field in fields(MixtureOptions)})


def _data_module(corpus: Corpus, options: Namespace, pipeline: Pipeline, **selection: Any) -> SpeechDataModule:
    mixtures, loader = _mixtures(options), scoring_run.loader_for(pipeline, options)
    selection |= {"max_seconds": options.max_seconds, "skip_bad": options.skip_bad, "seed": options.seed}
    if pipeline.separator is not None:
        return MixtureDataModule(corpus, loader, speakers=pipeline.streams, options=mixtures, **selection)
    if mixtures.noise is not None or mixtures.mix_rate is not None:
        raise InputError("--noise and --mix_rate are for mixtures; add a --separator")
    return SpeechDataModule(corpus, loader, **selection)


def _fitting(
    options: Namespace, settings: AttackSettings, pipeline: Pipeline, scored: SpeechDataModule
) -> Iterable[Batch] | None:
    if settings.attack != "universal":
        if options.fit_data is not None:
            raise InputError("--fit_data needs --attack universal")
        return None
    corpus = scored.corpus if options.fit_data is None else open_corpus(options.fit_data, _mixtures(options))
    if options.fit_data is None and (corpus.train is None or corpus.is_unsplit):
        raise InputError(f"{corpus.name} has no training split to fit the perturbation on; give --fit_data")
    split: Split = "test" if corpus.is_unsplit or corpus.train is None else "train"
    data = _data_module(corpus, options, pipeline, limit=_MOST_FITTED, text_checks=scored.text_checks)
    check_apart(data.speech(split).utterances, scored.speech(options.split).utterances, "fitted and the scored")
    scored.left_out += [replace(item, reason=f"{item.reason}, in the data to fit on") for item in data.left_out]
    return data.shuffled(split)
