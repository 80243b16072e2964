"""`mishear evaluate`."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import jsonargparse
from jsonargparse import Namespace

from mishear.attacks.settings import AttackSettings
from mishear.cli import run_folder, scoring_run
from mishear.cli.parsing import add_attack_options, add_data_options, add_separator_options, command_parser, parse
from mishear.cli.trainer import add_trainer_options, build_trainer
from mishear.core.errors import InputError
from mishear.datamodules.batching import Loader
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Split
from mishear.datamodules.mixture_options import MixtureOptions
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule
from mishear.models.pipeline import Pipeline


def build_parser() -> jsonargparse.ArgumentParser:
    parser = command_parser("evaluate")
    add = parser.add_argument
    add("--recognizer", type=str, nargs="+", required=True, help="Model names, Hugging Face ids or files.")
    add_separator_options(parser)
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
    add("--eps", type=float, nargs="+", help="Budgets; 0 is clean. The threat's own sweep if unset.")
    add_attack_options(parser)
    add("--target", type=str, nargs="+", help='A text for every stream, or one for each speaker; "" is silence.')
    add("--objective", type=str | None, help="untargeted; for a chain also same-words (its default) or separation.")
    add("--penalty", type=str, default=AttackSettings.penalty, help="l2 or stpr, for the objective separation.")
    add("--penalty_weight", "--penalty-weight", type=float, default=AttackSettings.penalty_weight, help="Its weight.")
    add("--stop_early", "--stop-early", type=bool, default=True, help="End a targeted attack at its first success.")
    add("--enough_snr", "--enough-snr", type=float | None, help="End minimal at a success with this SNR, in dB.")
    add("--save_audio", "--save-audio", action="store_true", help="Keep every clip, not one example.")
    parser.add_class_arguments(Loader, "loader")
    add_trainer_options(parser, training=False)
    return parser


def run(argv: Sequence[str]) -> None:
    parser = build_parser()
    options = parse(parser, argv, lists=("recognizer", "eps", "target"))
    folder = Path(options.out).expanduser()
    run_folder.check_unused(folder)
    settings = AttackSettings(**{field.name: options[field.name] for field in fields(AttackSettings)})
    mixtures = MixtureOptions(**{field.name: options[field.name] for field in fields(MixtureOptions)})
    trainer = build_trainer(options.trainer)
    separators = {} if options.separator is None else {options.separator: options.separator_rate}
    systems = scoring_run.load_systems(options.recognizer, separators)
    pipelines = [system.pipeline for system in systems]
    settings = settings.resolved(pipelines, options.eps or ())
    options.eps = sorted(set(options.eps or settings.default_budgets(pipelines[0])))
    attacks = [[settings.build(pipeline, eps, options.seed) for eps in options.eps] for pipeline in pipelines]

    data, first = _open_data(options, mixtures, pipelines[0]), attacks[0][0]
    speech = data.speech(options.split)
    for pipeline in pipelines if any(options.eps) else ():
        speech.check_texts(pipeline.recognizer, first.objective.texts_to_say)

    # An unset step size stays unset, so that it follows --steps and --attack when config.yaml is used again.
    options.attack, options.threat, options.steps = first.name, first.threat.name, first.steps
    run_folder.start_run(folder, parser, options)
    saved_ids = [u.id for u in speech.utterances] if options.save_audio else [scoring_run.example_id(data)]
    for system, own_attacks in zip(systems, attacks, strict=True):
        scoring_run.score(trainer, system, own_attacks, data, options, saved_ids)
    scoring_run.report(folder)


def _open_data(options: Namespace, mixtures: MixtureOptions, pipeline: Pipeline) -> SpeechDataModule:
    corpus, loader = open_corpus(options.data, mixtures), Loader(**options.loader)
    selection = {"test_split": options.split, "limit": options.limit, "max_seconds": options.max_seconds}
    if pipeline.separator is not None:
        return MixtureDataModule(corpus, loader, speakers=pipeline.streams, options=mixtures, **selection)
    if mixtures.noise is not None or mixtures.mix_rate is not None or options.separator_rate is not None:
        raise InputError("--noise, --mix_rate and --separator_rate are for mixtures; add a --separator")
    return SpeechDataModule(corpus, loader, **selection)
