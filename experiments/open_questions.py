"""The questions that Trinh's thesis leaves open: a chosen text, noise and a defence."""

import math
from pathlib import Path

import torch

from mishear.core.audio import encode_wav
from mishear.core.files import write_file
from mishear.core.signals import SAMPLE_RATE
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.tables import hits, mean, rate, table
from mishear.experiments.thesis import BFLOAT16, ON_MIXTURES

_MINIMAL = f"{ON_MIXTURES} --max_seconds 3.3 --attack minimal --enough_snr {{}} --survive --checks 0 {BFLOAT16}"
_NOISE_FOLDER, _NOISE_SECONDS = "pink-noise", 10
_CASES = {
    "chosen-text": ('"open the door" on both streams', 25, '--target "open the door" --steps 500'),
    "noisy": ("The same words, in noise", 25, f"--noise {_NOISE_FOLDER} --steps 500"),
    "behind-mp3": ("The same words, behind `mp3`", 25, "--defense mp3"),
    "behind-mp3-louder": ("The same words, behind `mp3`", 12, "--defense mp3 --steps 300"),
}


def _tables(outcomes: Outcomes) -> str:
    rows = []
    for name, (label, enough, _) in _CASES.items():
        run = outcomes[name]
        attacked, cell = run.rows(math.inf), run.cell(math.inf)
        figures = [rate(run.cell(0)), hits(attacked), rate(cell, "target_wer"), mean(attacked, "snr_db")]
        rows.append([label, str(enough), f"{cell.steps_taken:.0f}", *figures])
    header = ["", "DI sought", "Mean steps", "Clean WER %", "Exactly the target", "WER to the target %", "DI dB"]
    return table(header, rows)


def _write_pink_noise(out: Path) -> None:
    white = torch.randn(_NOISE_SECONDS * SAMPLE_RATE, generator=torch.Generator().manual_seed(0))
    hertz = torch.fft.rfftfreq(len(white), 1 / SAMPLE_RATE)
    pink = torch.fft.irfft(torch.fft.rfft(white) / hertz.clamp(min=50).sqrt())
    write_file(out / _NOISE_FOLDER / "noise.wav", encode_wav(0.5 * pink / pink.abs().max()))


OPEN_QUESTIONS = Part(
    {name: f"{_MINIMAL.format(enough)} {flags}" for name, (_, enough, flags) in _CASES.items()},
    _tables,
    prepare=_write_pink_noise,
)
