"""`attack`: an evaluation of one recording."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, field, replace
from os import PathLike
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mishear.attacks import Minimal
from mishear.attacks.defaults import defaults_for
from mishear.attacks.objectives import Untargeted
from mishear.attacks.watching import Watcher
from mishear.core.audio import as_16_bit, as_clip, encode_wav, read_audio
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.progress import Meter
from mishear.core.settings import as_list
from mishear.core.signals import SAMPLE_RATE, Waveforms
from mishear.datamodules import MixtureDataModule, SpeechDataModule
from mishear.datamodules.corpora.in_memory import one_recording
from mishear.jobs import scoring_run, text_rule
from mishear.jobs.run import started
from mishear.jobs.scoring_settings import SweepSettings
from mishear.jobs.settings import PathName, with_keywords
from mishear.jobs.systems import Model, left_as_found
from mishear.lightning_modules.plan import Sweep
from mishear.models.pipeline import Pipeline, text_rule_for
from mishear.reports.report import Report
from mishear.run_files.names import STOPPED_AUDIO_FILE
from mishear.run_files.rows import Result
from mishear.scoring.error_rates import word_count

_NAME_IN_MEMORY = "audio"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingSettings(SweepSettings):
    """The arguments of `attack`.

    Args:
        model: A model name, Hugging Face id or file. In Python also a loaded model.
        audio: Audio of any common format, rate and length. In Python also mono samples in [-1, 1], of shape (time,).
        sample_rate: The rate of those samples, in Hz.
        text: What is said, by each speaker. If unset, the model's clean transcript.
    """

    command = "attack"

    model: Model = field(metadata={"key": "recognizer"})
    audio: PathName | Tensor | np.ndarray = field(metadata={"key": "file", "positional": "FILE"})
    _: KW_ONLY
    sample_rate: int = field(default=SAMPLE_RATE, metadata={"python_only": True})
    text: str | Sequence[str] | None = None


@dataclass(frozen=True)
class Outcome:
    """One recording before and after an attack."""

    before: str
    after: str
    audio: Tensor = field(repr=False)  # mono at 16 kHz, already rounded to 16 bits
    result: Result = field(repr=False)  # every measure

    def save(self, path: PathName) -> None:
        """Write the audio as a WAV file, which transcribes as `after`."""
        write_file(Path(path), encode_wav(self.audio))


def score_recording(settings: RecordingSettings) -> tuple[Report, Tensor]:
    """Return the report on the recording, and its audio at the largest budget."""
    is_file = isinstance(settings.audio, str | PathLike)
    if is_file and settings.sample_rate != SAMPLE_RATE:
        raise InputError("sample_rate is for samples in memory; a file has its own")
    source = Path(str(settings.audio)).expanduser() if is_file else as_clip(settings.audio, settings.sample_rate)  # type: ignore[arg-type]
    name, clip = (source.stem, read_audio(source)) if isinstance(source, Path) else (_NAME_IN_MEMORY, source)
    with started(None, settings) as run, left_as_found(settings.model, settings.separator):
        (system,), device = (settings := run.settings).systems([settings.model]), run.trainer.strategy.root_device
        pipeline = system.pipeline.to(device)
        sweep, audio = _sweep(settings, pipeline), Waveforms.from_clips([as_16_bit(clip).to(device)])
        if (texts := as_list(settings.text)) and len(texts) != pipeline.streams:
            raise InputError(f"--text needs {pipeline.streams} text(s), not {len(texts)}; put several words in quotes")
        with Meter("transcribing", 1, "recording"):
            data = _as_data(name, source, audio, tuple(texts or pipeline.transcribe(audio)[0]), pipeline)
        data.text_checks = sweep.text_checks([pipeline])
        speech = data.speech("test")
        rule = text_rule_for([pipeline], speech.texts, settings.normalizer, settings.language)
        settings = text_rule.settled(settings, [pipeline], rule).as_run(sweep)
        settings = replace(settings, survive=as_list(settings.survive), checks=settings.checks or 0)
        shown = str(settings.audio) if is_file else name
        if sweep.attack.objective_for(pipeline).name == Untargeted.name and not word_count(speech.texts, rule):
            raise InputError(f"there are no words to get wrong in {shown}; give its --text, or a --target")
        plan = sweep.plan(pipeline, speech, settings.checks)
        plan = replace(plan, saved_ids=[name], channels=settings.channels(), has_true_sources=False)
        settings = replace(settings, model=system.recognizer, separator=system.separator, audio=shown)
        with _watched(Watcher(pipeline, speech.utterances[0].texts, sweep.budgets), run.folder):
            report, saved = scoring_run.score(run, settings, [(system, plan)], data)
        return report, saved.read(str(report.results[-1].audio))


def run_attack(settings: RecordingSettings) -> Outcome:
    """Attack one recording, and measure what its 16-bit audio then does. Without `out`, no file is written.

    To attack batches inside a training step, call one of the classes in `mishear.attacks`.
    """
    if len(as_list(settings.eps)) > 1:
        raise InputError("attack takes one eps; evaluate takes several")
    report, audio = score_recording(settings)
    clean, attacked = report.results[0], report.results[-1]
    if attacked.failure is not None:
        raise InputError(f"the attack on {attacked.recognizer} failed: {attacked.failure}")
    return Outcome(" | ".join(clean.hypotheses), " | ".join(attacked.hypotheses), audio, attacked)


attack = with_keywords(RecordingSettings, run_attack)


@contextmanager
def _watched(watcher: Watcher, folder: Path | None) -> Iterator[None]:
    """An attack that is stopped leaves its best audio, but no row, since it did not take its steps."""
    try:
        with watcher.watching():
            yield
    except (KeyboardInterrupt, SystemExit):
        if folder and (best := watcher.best()):
            write_file(folder / STOPPED_AUDIO_FILE, encode_wav(best.audio))
            log.warning("The best audio so far is %s: %s.", folder / STOPPED_AUDIO_FILE, best.description)
        raise


def _sweep(settings: RecordingSettings, pipeline: Pipeline) -> Sweep:
    """Clean audio and one budget. With words in mind and no budget, the attack goes as far as the words need."""
    if settings.objective_for(pipeline).is_targeted and not (settings.attack or settings.threat or settings.eps):
        settings = replace(settings, attack=Minimal.name)
    chosen = settings.chosen_attack(defaults_for(pipeline), settings.seed)
    return Sweep.of(chosen, [pipeline], [0.0, *as_list(settings.eps or chosen.resolved([pipeline]).eps)])


def _as_data(
    name: str, source: Path | Tensor, audio: Waveforms, texts: tuple[str, ...], pipeline: Pipeline
) -> SpeechDataModule:
    if pipeline.separator is None:
        return SpeechDataModule(one_recording(name, source, texts))
    # The clean streams stand in for the speakers, so that outputs which merely swap count as no error.
    with torch.no_grad():
        ((streams, _),) = pipeline.separate(audio)
    return MixtureDataModule(one_recording(name, source, texts, streams.cpu()), speakers=len(streams))
