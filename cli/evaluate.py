"""`mishear evaluate`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import jsonargparse
from jsonargparse import Namespace

from mishear.attacks.settings import AttackSettings
from mishear.cli import run_folder
from mishear.cli.parsing import add_attack_options, add_data_options, command_parser, parse
from mishear.cli.trainer import add_trainer_options, build_trainer, stoppable
from mishear.core.errors import InputError
from mishear.datamodules.batching import Loader
from mishear.datamodules.catalog import open_corpus
from mishear.datamodules.corpus import Split
from mishear.datamodules.speech import SpeechDataModule, SpeechSet
from mishear.lightning_modules.evaluation import RobustnessEvaluation
from mishear.models.catalog import load_recognizer
from mishear.models.pipeline import Pipeline
from mishear.reports.figures import draw_figures
from mishear.reports.summary import summarize, write_summary
from mishear.reports.table import format_table
from mishear.scoring.records import RESULTS_FILE, read_results

log = logging.getLogger(__name__)


def build_parser() -> jsonargparse.ArgumentParser:
    parser = command_parser("evaluate")
    parser.add_argument("--recognizer", type=str, nargs="+", required=True, help="Model names or files.")
    add_data_options(parser)
    parser.add_argument("--split", type=Split, default="test", help="The part of a whole corpus to use.")
    parser.add_argument("--eps", type=float, nargs="+", help="Budgets; 0 is clean. The threat's own sweep if unset.")
    add_attack_options(parser)
    parser.add_argument("--target", type=str, help="The text to make the model hear; untargeted if unset.")
    parser.add_argument("--save_audio", "--save-audio", action="store_true", help="Keep every clip, not one example.")
    parser.add_class_arguments(Loader, "loader")
    add_trainer_options(parser, training=False)
    return parser


def run(argv: Sequence[str]) -> None:
    parser = build_parser()
    options = parse(parser, argv, lists=("recognizer", "eps"))
    folder = Path(options.out).expanduser()
    run_folder.check_unused(folder)
    settings = AttackSettings(options.attack, options.threat, options.steps, options.step_size, options.target)
    trainer = build_trainer(options.trainer)
    if not options.recognizer:
        raise InputError("recognizer lists no model")
    pipelines = {name: Pipeline(load_recognizer(name)) for name in options.recognizer}
    threat = settings.threat_for(next(iter(pipelines.values())))
    options.threat, options.eps = threat.name, sorted(set(options.eps or threat.default_budgets))
    attacks = {
        name: [settings.build(pipeline, eps, options.seed) for eps in options.eps]
        for name, pipeline in pipelines.items()
    }

    data = SpeechDataModule(
        open_corpus(options.data), Loader(**options.loader), test_split=options.split, limit=options.limit
    )
    speech = data.speech(options.split)
    if any(options.eps):
        for pipeline in pipelines.values():
            speech.check_texts(pipeline.recognizer, options.target)

    # An unset step size stays unset, so that it follows --steps and --attack when config.yaml is used again.
    options.steps = next(iter(attacks.values()))[0].steps
    run_folder.start_run(folder, parser, options)
    for name, pipeline in pipelines.items():
        log.info("Evaluating %s on %d utterances (%.1f min).", name, len(speech), sum(speech.seconds) / 60)
        module = RobustnessEvaluation(name, pipeline, attacks[name], folder, _ids_to_save(options, speech))
        with stoppable(trainer, f"the finished rows are in {folder / RESULTS_FILE}"):
            trainer.test(module, data, verbose=False)

    results = read_results(folder)
    cells = summarize(results)
    print(format_table(cells, threat.holds_silence_from), flush=True)
    write_summary(cells, folder)
    draw_figures(cells, results, folder)
    log.info("Results, figures and audio are in %s.", folder)


def _ids_to_save(options: Namespace, speech: SpeechSet) -> list[str]:
    """All on request; otherwise one clip of median length, which the spectrogram figure shows."""
    by_length = sorted(zip(speech.seconds, (utterance.id for utterance in speech.utterances), strict=True))
    ids = [name for _, name in by_length]
    return ids if options.save_audio else [ids[len(ids) // 2]]
