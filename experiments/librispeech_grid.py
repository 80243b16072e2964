"""Parenza et al.'s grid of training and attack budgets, on general recognisers."""

from collections.abc import Mapping

from mishear.experiments.hardened import HARDENED_WAV2VEC2
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.profiles import BUDGETS, RELATIVE, SNR, WAV2VEC2, WHISPER, Profile, label
from mishear.experiments.tables import difference, pooled, table
from mishear.reports.analysis.measures import WORDS_LOST

_ORIGINAL, _CONTROL = "Original", "Control"
# One epoch keeps the last weights, as the paper does, so validation has nothing to choose.
_BRIEFLY = "--epochs 1 --windows.steps_per_epoch 250 --adversary.validation_steps 1"
_WHISPERS = {eps: WHISPER.like(f"whisper-at-{eps:g}") for eps in (0, 0.1, 0.3)}
_WAV2VEC2_CONTROL = WAV2VEC2.like("wav2vec2-control")
_GRIDS = {
    ("Whisper-tiny", RELATIVE): {_ORIGINAL: WHISPER}
    | {f"Trained at {eps:g}" if eps else _CONTROL: own for eps, own in _WHISPERS.items()},
    ("wav2vec2-base", SNR): {_ORIGINAL: WAV2VEC2, _CONTROL: _WAV2VEC2_CONTROL, "Hardened": HARDENED_WAV2VEC2},
}


def _commands() -> dict[str, str]:
    runs = WAV2VEC2.trained(HARDENED_WAV2VEC2) | WAV2VEC2.trained(_WAV2VEC2_CONTROL, "--eps 0")
    for eps, own in _WHISPERS.items():
        runs |= WHISPER.trained(own, f"--eps {eps:g} {_BRIEFLY}")
    for (_, threat), models in _GRIDS.items():
        for own in models.values():
            runs |= own.attacked(threat)
    return runs


def _grid(outcomes: Outcomes, title: str, threat: str, models: Mapping[str, Profile]) -> str:
    budgets = (0, *BUDGETS[threat])
    rows = {name: [own.rows(outcomes, threat, eps) for eps in budgets] for name, own in models.items()}
    rates = [[name, *(pooled(own, WORDS_LOST) for own in rows[name])] for name in rows]
    gains = [
        [
            f"{name}, less the control",
            *(difference(*own, WORDS_LOST) for own in zip(rows[name], rows[_CONTROL], strict=True)),
        ]
        for name in rows
        if name not in (_ORIGINAL, _CONTROL)
    ]
    return table([f"{title}, words lost %", *(label(threat, eps) for eps in budgets)], [*rates, *gains])


GRID = Part(_commands(), lambda outcomes: "\n\n".join(_grid(outcomes, *key, own) for key, own in _GRIDS.items()))
