"""Trinh's tables: the attack through a separator, its transfer and its untargeted baseline."""

import math
from collections.abc import Sequence
from itertools import starmap

from mishear.attacks.defaults import TRINH_EPS
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.profiles import WAV2VEC2, WHISPER
from mishear.experiments.tables import hits, mean, rate_between_outputs, table, text_rates
from mishear.run_files.rows import Result

BFLOAT16 = "--trainer.precision bf16-mixed"
ON_MIXTURES = (
    f"evaluate --separator convtasnet-small --recognizer {WAV2VEC2.model} "
    "--data $DATA/libri2mix_metadata/libri2mix_test-clean.csv --librispeech $DATA/LibriSpeech"
)
_CHAIN = f"{ON_MIXTURES} --checks 0 {BFLOAT16}"
_WORDS = ["Exactly the target", "CER between outputs %", "WER %", "MER %", "WIL %"]
_SIZES = {"snr_db": "DI dB", "ds_db": "DS dB", "dsa_db": "DSA dB", "si_sdri_db": "SI-SDRi dB"}
_BASELINES = {"l2": (28.83, 5.25), "stpr": (30.33, 5.23)}


def _published(*figures: float | None, label: str = "Thesis") -> list[str]:
    return [f"*{label}*", *("" if figure is None else f"*{figure:g}*" for figure in figures)]


def _words(label: str, rows: Sequence[Result]) -> list[str]:
    return [label, hits(rows), rate_between_outputs(rows), *text_rates(rows, "wer", "mer", "wil")]


def _sizes(label: str, rows: Sequence[Result]) -> list[str]:
    return [label, str(len(rows)), *(mean(rows, key) for key in _SIZES)]


def _tables(outcomes: Outcomes) -> str:
    gd, minimal, pgd = outcomes["gd"].rows(math.inf), outcomes["minimal"].rows(math.inf), outcomes["projected"]
    longer = {row.id: row for row in outcomes["minimal-longer"].rows(math.inf)}
    persistent = [row if row.says_target else longer.get(row.id, row) for row in minimal]
    ours = {
        "`minimal`, 200 steps": minimal,
        "Its misses given up to 500": persistent,
        "That on GD's mixtures": [row for row in persistent if row.id in {theirs.id for theirs in gd}],
    }
    words = [
        _words("Clean", outcomes["minimal"].rows(0)),
        _published(None, 114.1, 4.22, 4.21, 7.62),
        _words("GD", gd),
        _published(None, 24.77, 64.07, 58.58, 79.49),
        _words("PGD", pgd.rows(TRINH_EPS)),
        _published(None, None, 61.63, 56.82, 77.94),
        *starmap(_words, ours.items()),
    ]
    sizes = [
        _sizes("GD", gd),
        _published(None, 12.92, 0.34),
        _sizes("PGD", pgd.rows(TRINH_EPS)),
        _published(None, 6.27, 0.29),
        *starmap(_sizes, ours.items()),
    ]
    for penalty, figures in _BASELINES.items():
        sizes += [_sizes(f"Baseline, `{penalty}`", outcomes[penalty].rows(math.inf))]
        sizes += [_published(None, *figures, label="Published, on music")]
    transfers = [
        _words("Clean", outcomes["minimal-on-whisper"].rows(0)),
        _words("`minimal`'s audio", outcomes["minimal-on-whisper"].rows(math.inf)),
        _words("GD's audio", outcomes["gd-on-whisper"].rows(math.inf)),
        _published(None, 104.83, 84.55, 72.77, 90.78, label="Thesis, on Speech2Text"),
    ]
    return "\n\n".join(
        [
            table(["On wav2vec2", *_WORDS], words),
            table(["The change", "Mixtures", *_SIZES.values()], sizes),
            table(["On Whisper-tiny", *_WORDS], transfers),
        ]
    )


THESIS = Part(
    {
        "gd": f"{_CHAIN} --max_seconds 3.7 --save_audio",
        "projected": f"{_CHAIN} --max_seconds 3.7 --limit 2 --eps {TRINH_EPS}",
        "minimal": f"{_CHAIN} --max_seconds 4 --attack minimal --save_audio --survive",
        "minimal-longer": f"{_CHAIN} --max_seconds 3.3 --attack minimal --steps 500 --enough_snr 25",
    }
    | {name: f"{_CHAIN} --max_seconds 4 --objective separation --penalty {name} --steps 100" for name in _BASELINES}
    | {f"{name}-on-whisper": f"transfer {name} --recognizer {WHISPER.model}" for name in ("gd", "minimal")},
    _tables,
)
