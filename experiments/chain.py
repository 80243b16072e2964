"""Trinh's tables, and the questions that the thesis leaves open."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch

from mishear.core.audio import encode_wav
from mishear.core.files import write_file
from mishear.core.signals import SAMPLE_RATE
from mishear.experiments.librispeech import BFLOAT16, WAV2VEC2, WHISPER
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.tables import hits, mean, rate, table
from mishear.reports.summary import summarize
from mishear.scoring.records import Result

_CHAIN = (
    f"evaluate --separator convtasnet-small --recognizer {WAV2VEC2} "
    f"--data $DATA/libri2mix_metadata/libri2mix_test-clean.csv --librispeech $DATA/LibriSpeech --checks 0 {BFLOAT16}"
)
_SHORTEST = f"{_CHAIN} --max_seconds 3.3"
_BASELINE = f"{_CHAIN} --max_seconds 4 --objective separation --steps 100"
_QUIET_ENOUGH = f"{_SHORTEST} --attack minimal --enough_snr 25"
_NOISE_FOLDER, _NOISE_SECONDS = "pink-noise", 10
_HEADER = ["Exactly the target", "CER between outputs %", "WER %", "MER %", "WIL %", "DI dB", "DS dB"]


def _row(label: str, rows: Sequence[Result]) -> list[str]:
    (cell,) = summarize(rows)
    rates = [rate(cell, key) for key in ("cer_between_outputs", "wer", "mer", "wil")]
    sizes = [mean(rows, key) if cell.eps else "" for key in ("snr_db", "ds_db")]
    return [label, hits(rows) if rows[0].targets else "", *rates, *sizes]


def _thesis(outcomes: Outcomes) -> str:
    rows = [
        _row("Clean", outcomes["gd"].rows(0)),
        ["*Thesis*", "", "*114.1*", "*4.22*", "*4.21*", "*7.62*", "", ""],
        _row("GD", outcomes["gd"].rows(math.inf)),
        ["*Thesis, GD*", "", "*24.77*", "*64.07*", "*58.58*", "*79.49*", "*12.92*", "*0.34*"],
        ["*Thesis, PGD*", "", "", "*61.63*", "*56.82*", "*77.94*", "*6.27*", "*0.29*"],
        _row("`minimal`", outcomes["minimal"].rows(math.inf)),
        _row("GD's audio on Whisper-tiny", outcomes["gd-on-whisper"].rows(math.inf)),
        ["*Thesis, on Speech2Text*", "", "*104.83*", "*84.55*", "*72.77*", "*90.78*", "", ""],
        _row("`minimal`'s audio on Whisper-tiny", outcomes["minimal-on-whisper"].rows(math.inf)),
    ]
    peak = max(row.peak_change for row in outcomes["gd"].results)
    return f"{table(['', *_HEADER], rows)}\n\nGD's largest change of a sample is {peak:.3f}."


def _baseline(outcomes: Outcomes) -> str:
    published = {"l2": ["*28.83*", "*5.25*"], "stpr": ["*30.33*", "*5.23*"]}
    rows = []
    for penalty, theirs in published.items():
        run = outcomes[penalty]
        sizes = [mean(run.rows(math.inf), key) for key in ("snr_db", "ds_db")]
        rows.append([f"`{penalty}`", rate(run.cell(0)), rate(run.cell(math.inf)), *sizes, *theirs])
    return table(["Penalty", "Clean WER %", "Attacked WER %", "DI dB", "DS dB", "*Published DI*", "*DS*"], rows)


def _open_questions(outcomes: Outcomes) -> str:
    rows = []
    for label, name in {'"open the door"': "target", "In noise": "noisy", "Behind `mp3`": "behind-mp3"}.items():
        attacked, clean = outcomes[name].rows(math.inf), outcomes[name].cell(0)
        to_target = rate(outcomes[name].cell(math.inf), "target_wer")
        rows.append([label, rate(clean), hits(attacked), to_target, mean(attacked, "snr_db")])
    unaware = outcomes["minimal-after"].cell(math.inf)
    count = unaware.utterances
    survived = [f"{round(count * share)} of {count}" for share in unaware.target_hit_rate_after.values()]
    return "\n\n".join(
        [
            table(["", "Clean WER %", "Exactly the target", "WER to the target %", "DI dB"], rows),
            table(
                ["An attack that ignores", *(f"`{name}`" for name in unaware.target_hit_rate_after)],
                [["Exactly the target", *survived]],
            ),
        ]
    )


def _write_pink_noise(out: Path) -> None:
    white = torch.randn(_NOISE_SECONDS * SAMPLE_RATE, generator=torch.Generator().manual_seed(0))
    hertz = torch.fft.rfftfreq(len(white), 1 / SAMPLE_RATE)
    pink = torch.fft.irfft(torch.fft.rfft(white) / hertz.clamp(min=50).sqrt())
    write_file(out / _NOISE_FOLDER / "noise.wav", encode_wav(0.5 * pink / pink.abs().max()))


_MINIMAL = {"minimal": f"{_SHORTEST} --attack minimal --save-audio"}
THESIS = Part(
    _MINIMAL
    | {
        "gd": f"{_SHORTEST} --save-audio",
        "gd-on-whisper": f"transfer gd --recognizer {WHISPER}",
        "minimal-on-whisper": f"transfer minimal --recognizer {WHISPER}",
    },
    _thesis,
)
BASELINE = Part({penalty: f"{_BASELINE} --penalty {penalty}" for penalty in ("l2", "stpr")}, _baseline)
OPEN_QUESTIONS = Part(
    _MINIMAL
    | {
        "minimal-after": "transfer minimal --survive",
        "target": f'{_QUIET_ENOUGH} --target "open the door"',
        "noisy": f"{_QUIET_ENOUGH} --noise {_NOISE_FOLDER}",
        "behind-mp3": f"{_QUIET_ENOUGH} --defense mp3",
    },
    _open_questions,
    prepare=_write_pink_noise,
)
