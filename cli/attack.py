"""`mishear attack`: an evaluation of one recording."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import jsonargparse
import torch
from jsonargparse import Namespace

from mishear.attacks.objectives import Untargeted
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import THREATS
from mishear.cli import planning, run_folder, scoring_run, text_rule
from mishear.cli.parsing import add_separator_options, command_parser, parse
from mishear.cli.systems import Loaded, add_pipeline_options, load_systems, one_separator
from mishear.cli.trainer import add_trainer_options, build_trainer
from mishear.core.audio import as_16_bit, audio_seconds, encode_wav, read_audio
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms
from mishear.datamodules.corpus import Corpus, Utterance
from mishear.datamodules.mixing.mixture import StoredMixture
from mishear.datamodules.mixtures import MixtureDataModule
from mishear.datamodules.speech import SpeechDataModule
from mishear.models.pipeline import Pipeline
from mishear.reports.analysis.checks import format_checks
from mishear.reports.report import Report
from mishear.reports.tables.recording import format_recording
from mishear.scoring.error_rates import word_count

LISTS = ("eps", "target", "text")


def build_parser() -> jsonargparse.ArgumentParser:
    parser = command_parser("attack")
    add = parser.add_argument
    add("file", metavar="FILE", help="Audio of any common format, rate, channel count and length.")
    add("--recognizer", type=str, required=True, help="A model name, Hugging Face id or file.")
    add("--out", type=str, required=True, help="A new folder for the audio and the picture.")
    add("--text", type=str, nargs="+", help="What is said, by each speaker; the model's clean transcript if unset.")
    add_separator_options(parser)
    add_pipeline_options(parser)
    planning.add_planning_options(parser, budgets="One that suits the threat", checks="none")
    add_trainer_options(parser, training=False)
    return parser


def run(argv: Sequence[str]) -> None:
    parser = build_parser()
    options = parse(parser, argv, lists=LISTS)
    report, folder = execute(parser, options), run_folder.path_of(options)
    print(format_recording(report.results, folder))
    if (picture := folder / "figures" / "spectrogram.png").exists():
        print(f"\nPicture: {picture}")
    if checks := format_checks([check for check in report.checks if options.checks or check.holds is False]):
        print(f"\n{checks}")


def execute(parser: jsonargparse.ArgumentParser, options: Namespace, loaded: Loaded | None = None) -> Report:
    file, folder = Path(options.file).expanduser(), run_folder.path_of(options)
    run_folder.check_unused(folder)
    audio_seconds(file)  # name a bad file before any work is done
    wants_words = (
        options.target
        or options.objective in ("silence", "same-words")
        or (options.separator and not options.objective)
    )
    if wants_words and not (options.attack or options.threat or options.eps):
        options.attack = "minimal"  # with no budget in mind, it goes as far as the words need
    settings, trainer = planning.attack_settings(options), build_trainer(options.trainer)
    (system,) = load_systems(options, [options.recognizer], one_separator(options), loaded)
    pipeline = system.pipeline.to(trainer.strategy.root_device)
    settings = _settle(options, settings, pipeline)
    with TemporaryDirectory() as scratch:
        data = _as_data(file, options.text, pipeline, trainer.strategy.root_device, Path(scratch))
        data.text_checks = planning.text_checks(options, settings, [pipeline])
        speech = data.speech("test")
        texts = speech.utterances[0].texts
        text_rule.settle(options, [pipeline], text_rule.rule_for_speech(options, [pipeline], texts))
        if settings.objective_for(pipeline).name == Untargeted.name and not word_count(texts, pipeline.text_rule):
            raise InputError(f"there are no words to get wrong in {file}; give its --text, or a --target")
        plan = replace(planning.plan(options, settings, pipeline, speech, [file.stem]), has_true_sources=False)
        report = scoring_run.score(trainer, [(system, plan)], data, parser, options)
    assert report is not None
    return report


def _settle(options: Namespace, settings: AttackSettings, pipeline: Pipeline) -> AttackSettings:
    if not options.eps:
        options.eps = [THREATS[str(settings.resolved([pipeline]).threat)].one_budget]
    options.eps, options.checks = [0.0, *options.eps], options.checks or 0
    options.survive = options.survive or []
    return planning.settle(options, settings, [pipeline])


def _as_data(
    file: Path, texts: Sequence[str] | None, pipeline: Pipeline, device: torch.device, scratch: Path
) -> SpeechDataModule:
    if texts is not None and len(texts) != pipeline.streams:
        raise InputError(f"--text needs {pipeline.streams} text(s), not {len(texts)}; put several words in quotes")
    audio = Waveforms.from_clips([as_16_bit(read_audio(file)).to(device)])
    utterance = Utterance(file.stem, file, tuple(texts or pipeline.transcribe(audio)[0]))
    if pipeline.separator is None:
        return SpeechDataModule(Corpus.unsplit(str(file), lambda: [utterance]))
    # The clean streams stand in for the speakers, so that outputs which merely swap count as no error.
    with torch.no_grad():
        ((streams, _),) = pipeline.separate(audio)
    sources = [scratch / f"{number}.wav" for number in range(len(streams))]
    for path, stream in zip(sources, streams, strict=True):
        path.write_bytes(encode_wav(stream))
    mixed = utterance._replace(mixture=StoredMixture(file, sources))
    return MixtureDataModule(Corpus.unsplit(str(file), lambda: [mixed]), speakers=len(streams))
