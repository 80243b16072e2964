"""`transcribe` and `separate`: running a model on files, without an attack."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from statistics import fmean

import torch

from mishear.core.audio import audio_seconds, encode_wav, read_audio
from mishear.core.batch import Batch, Transcripts
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.signals import Waveforms
from mishear.datamodules.batching import LoaderConfig, scoring_batches
from mishear.jobs.launching.devices import announce_device
from mishear.jobs.launching.threads import on_free_cores
from mishear.jobs.launching.trainer import TrainerConfig
from mishear.jobs.scoring_run import loader_for
from mishear.jobs.settings import JobSettings
from mishear.jobs.systems import PipelineSettings
from mishear.lightning_modules.memory import in_parts
from mishear.models import load_separator
from mishear.models.modes import full_precision

_BATCHES_SORTED_AT_ONCE = 8  # lines come in the order of the files, so they wait for this many
_PRECISION = "32-true"


@dataclass(frozen=True, kw_only=True)
class TranscribeSettings(PipelineSettings):
    """The arguments of `transcribe`.

    Args:
        files: Audio of any common format, rate and channel count.
        recognizer: A model name, Hugging Face id or file.
    """

    command = "transcribe"

    files: Sequence[str] = field(metadata={"positional": "FILE", "several": True})
    recognizer: str
    trainer: TrainerConfig = field(default_factory=TrainerConfig)


@dataclass(frozen=True, kw_only=True)
class SeparateSettings(JobSettings):
    """The arguments of `separate`.

    Args:
        file: Audio of any common format, rate and channel count.
        separator: A separator's name, Hugging Face id or file.
        separator_rate: Its sample rate, if its file has that wrong.
        out: The folder for STEM_s1.wav, STEM_s2.wav and so on.
    """

    command = "separate"

    file: str = field(metadata={"positional": "FILE"})
    separator: str
    separator_rate: int | None = None
    out: str
    trainer: TrainerConfig = field(default_factory=TrainerConfig)


def transcribe(settings: TranscribeSettings) -> Iterator[tuple[str, str]]:
    """Yield each file and its text, or with a separator the text of each of its outputs."""
    seconds = [audio_seconds(Path(file)) for file in settings.files]  # names a bad file before any work is done
    trainer, (system,) = settings.trainer.build(), settings.systems(settings.recognizer)
    pipeline = system.pipeline.to(device := trainer.strategy.root_device)
    with on_free_cores(trainer):
        announce_device(trainer, _PRECISION)
        loader = loader_for(pipeline, LoaderConfig(), device) if len(seconds) > 1 else LoaderConfig()
        size, most_seconds = loader.limits()
        in_a_batch = min(size, int(most_seconds / fmean(seconds)))
        at_once = _BATCHES_SORTED_AT_ONCE * in_a_batch if in_a_batch > 1 else 1
        for start in range(0, len(seconds), at_once):
            files, heard = settings.files[start : start + at_once], dict[int, Transcripts]()
            for rows, _ in scoring_batches(seconds[start : start + at_once], loader):
                audio, lengths = Waveforms.from_clips([read_audio(Path(files[row])) for row in rows])
                batch = Batch([files[row] for row in rows], audio, lengths, [()] * len(rows)).to(device)
                parts = in_parts(lambda part: pipeline.transcribe(part.waveforms), batch)
                heard |= dict(zip(rows, chain(*parts), strict=True))
            yield from ((file, text) for row, file in enumerate(files) for text in heard[row])


def separate(settings: SeparateSettings) -> list[Path]:
    """Write one file for each speaker, and return their paths."""
    file, folder = Path(settings.file).expanduser(), Path(settings.out).expanduser()
    mixture, trainer = read_audio(file), settings.trainer.build()
    device = trainer.strategy.root_device
    separator = load_separator(settings.separator, settings.separator_rate).to(device)
    paths = [folder / f"{file.stem}_s{number}.wav" for number in range(1, separator.streams + 1)]
    if taken := [path for path in paths if path.exists()]:
        raise InputError(f"{taken[0]} exists, and mishear never overwrites audio; choose another --out")
    with on_free_cores(trainer), torch.no_grad(), full_precision(device):
        announce_device(trainer, _PRECISION)
        for path, stream in zip(paths, separator.separate(mixture.to(device)), strict=True):
            write_file(path, encode_wav(stream))
    return paths
