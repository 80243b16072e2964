"""The Python interface. It runs the commands' own code, and takes their options as keywords."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mishear.cli import attack as attack_command
from mishear.cli import evaluate as evaluate_command
from mishear.cli.messages import quiet_libraries
from mishear.cli.parsing import parse_keywords
from mishear.cli.trainer import build_trainer
from mishear.core.audio import encode_wav, read_audio
from mishear.core.errors import InputError
from mishear.core.files import write_file
from mishear.core.signals import Waveforms
from mishear.models.catalog import load_recognizer
from mishear.models.ctc_module import CtcModule
from mishear.models.recognizer import Recognizer
from mishear.reports.report import Report
from mishear.run_files.rows import Result

__all__ = ["CtcModule", "InputError", "Outcome", "Recognizer", "Report", "Waveforms", "attack", "evaluate", "load"]

Model = Recognizer | str | PathLike[str]


@dataclass(frozen=True)
class Outcome:
    before: str
    after: str
    audio: Tensor  # mono at 16 kHz, already rounded to 16 bits
    result: Result  # every measure

    def save(self, path: str | PathLike[str]) -> None:
        """As a WAV file, which transcribes as `after`."""
        write_file(Path(path), encode_wav(self.audio))


def load(name: str | PathLike[str]) -> Recognizer:
    """Anything that `--recognizer` takes."""
    model = load_recognizer(fspath(name))
    model.name = fspath(name)
    return model


def attack(model: Model, audio: str | PathLike[str] | Tensor | np.ndarray, **options: Any) -> Outcome:
    """`mishear attack`, on a file or on mono samples at 16 kHz in [-1, 1]."""
    if isinstance(options.get("eps"), Sequence):
        raise InputError("attack takes one eps; evaluate takes several")
    with _prepared([model]) as (names, loaded, scratch):
        file = audio if isinstance(audio, str | PathLike) else _as_file(torch.as_tensor(audio), scratch)
        parser, given = attack_command.build_parser(), {"out": scratch / "run", "recognizer": names[0], "file": file}
        settings = parse_keywords(parser, given | options, attack_command.LISTS)
        rows = attack_command.execute(parser, settings, loaded).results
        clean, attacked = rows[0], rows[-1]
        if attacked.failure is not None:
            raise InputError(f"the attack on {names[0]} failed: {attacked.failure}")
        samples = read_audio(Path(settings.out).expanduser() / str(attacked.audio))
        return Outcome(" | ".join(clean.hypotheses), " | ".join(attacked.hypotheses), samples, attacked)


def evaluate(
    models: Model | Sequence[Model] | Mapping[str, Model], data: str | PathLike[str], **options: Any
) -> Report:
    """`mishear evaluate`. The keys of a mapping name its models. Files are kept only if `out` is given."""
    several = [models] if isinstance(models, str) or not isinstance(models, Sequence | Mapping) else models
    with _prepared(several) as (names, loaded, scratch):
        parser, given = evaluate_command.build_parser(), {"out": scratch / "run", "recognizer": names, "data": data}
        settings = parse_keywords(parser, given | options, evaluate_command.LISTS)
        report = evaluate_command.execute(build_trainer(settings.trainer), parser, settings, loaded)
        assert report is not None
        return report


@contextmanager
def _prepared(models: Sequence[Model] | Mapping[str, Model]) -> Iterator[tuple[list[str], dict[str, Recognizer], Path]]:
    """The models' names, the models by name, and a scratch folder. Afterwards each model is as and where it was."""
    loaded: dict[str, Recognizer] = {}
    for key, given in models.items() if isinstance(models, Mapping) else ((None, model) for model in models):
        if not isinstance(given, Recognizer | str | PathLike):
            raise InputError(f"a {type(given).__name__} is not a recogniser; wrap a network in mishear.CtcModule")
        model = given if isinstance(given, Recognizer) else load(given)
        if (name := key or model.name or type(model).__name__) in loaded:
            raise InputError(f"two models are named {name}; give them as a dict of names and models")
        loaded[name] = model
    devices = {model: next(model.parameters(), torch.empty(0)).device for model in loaded.values()}
    try:
        with TemporaryDirectory() as scratch, quiet_libraries():
            yield list(loaded), loaded, Path(scratch)
    finally:
        for model, device in devices.items():
            model.to(device)  # Lightning leaves every model on the CPU


def _as_file(samples: Tensor, folder: Path) -> Path:
    if samples.dim() != 1 or len(samples) == 0 or not samples.is_floating_point() or not samples.abs().max() <= 1:
        raise InputError("audio must be a file, or floats of shape (samples,) in [-1, 1]")
    (path := folder / "audio.wav").write_bytes(encode_wav(samples.float()))
    return path
