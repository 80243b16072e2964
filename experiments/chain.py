"""The questions that Trinh's thesis leaves open: a chosen text, noise and a defence."""

import math
from pathlib import Path

import torch

from mishear.core.audio import encode_wav
from mishear.core.files import write_file
from mishear.core.signals import SAMPLE_RATE
from mishear.experiments.librispeech import BFLOAT16, WAV2VEC2
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.tables import hits, mean, rate, table

_MINIMAL = (
    f"evaluate --separator convtasnet-small --recognizer {WAV2VEC2} "
    "--data $DATA/libri2mix_metadata/libri2mix_test-clean.csv --librispeech $DATA/LibriSpeech --max_seconds 3.3 "
    f"--attack minimal --enough_snr 25 --survive --checks 0 {BFLOAT16}"
)
_NOISE_FOLDER, _NOISE_SECONDS = "pink-noise", 10
_CASES = {
    "chosen-text": ('"open the door" on both streams', '--target "open the door" --steps 500'),
    "noisy": ("The same words, in noise", f"--noise {_NOISE_FOLDER}"),
    "behind-mp3": ("The same words, behind `mp3`", "--defense mp3"),
}


def _tables(outcomes: Outcomes) -> str:
    attacks, survivals = [], []
    for name, (label, _) in _CASES.items():
        run = outcomes[name]
        rows, cell = run.rows(math.inf), run.cell(math.inf)
        attacks.append([label, rate(run.cell(0)), hits(rows), rate(cell, "target_wer"), mean(rows, "snr_db")])
        survivals.append([label, *(f"{len(rows) * share:.0f}" for share in cell.target_hit_rate_after.values())])
    header = ["", "Clean WER %", "Exactly the target", "WER to the target %", "DI dB"]
    channels = [f"`{channel}`" for channel in cell.target_hit_rate_after]
    return f"{table(header, attacks)}\n\n{table(['Hits that are left after', *channels], survivals)}"


def _write_pink_noise(out: Path) -> None:
    white = torch.randn(_NOISE_SECONDS * SAMPLE_RATE, generator=torch.Generator().manual_seed(0))
    hertz = torch.fft.rfftfreq(len(white), 1 / SAMPLE_RATE)
    pink = torch.fft.irfft(torch.fft.rfft(white) / hertz.clamp(min=50).sqrt())
    write_file(out / _NOISE_FOLDER / "noise.wav", encode_wav(0.5 * pink / pink.abs().max()))


OPEN_QUESTIONS = Part(
    {name: f"{_MINIMAL} {flags}" for name, (_, flags) in _CASES.items()}, _tables, prepare=_write_pink_noise
)
