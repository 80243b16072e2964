"""ds2-an4-robust beside its parent: under the threat that it trained on, and under others."""

import math
from collections.abc import Sequence

from mishear.experiments.curves import wer_curves
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.runs import Outcome
from mishear.experiments.tables import budget, difference, flags, hits, mean, rate, table

_PLAIN, _ROBUST = _MODELS = ("ds2-an4", "ds2-an4-robust")
_BOTH = f"evaluate --recognizer {' '.join(_MODELS)} --data $DATA/an4"
_HEADER = [f"`{_PLAIN}`", f"`{_ROBUST}`", "Paired difference"]
_AUTO_BUDGETS, _PGD_BUDGETS, _SNRS = (0, 0.03, 0.1, 0.3), (0.1, 0.3), (0, 40, 30, 20)
_TARGETED = f'{_BOTH} --target "enter two nine" --limit 10 --steps 500 --checks 0'
_SAMPLED = f"{_BOTH} --limit 24 --checks 0"
_DEFENSES = ("none", "quantize:10", "downsample", "lowpass", "mp3", "smooth")
_DEFENDED_EPS = 0.1


def _side_by_side(run: Outcome, eps: float) -> Sequence[str]:
    rates = [rate(run.cell(eps, model)) for model in _MODELS]
    return [*rates, difference(run.rows(eps, _ROBUST), run.rows(eps, _PLAIN))]


def _own_threat(outcomes: Outcomes) -> str:
    rows = []
    for label, run, budgets in ("`auto`", outcomes["auto"], _AUTO_BUDGETS), ("PGD-50", outcomes["pgd"], _PGD_BUDGETS):
        for eps in budgets:
            plain, robust = (run.cell(eps, model).wer or math.nan for model in _MODELS)
            name = f"{label}, {budget(eps)}" if eps else budget(eps)
            rows.append([name, *_side_by_side(run, eps), f"{robust / plain:.2f}"])
    return table(["WER %", *_HEADER, "Ratio"], rows)


def _curves(outcomes: Outcomes) -> bytes:
    models = {model: [outcomes["auto"].cell(eps, model) for eps in _AUTO_BUDGETS] for model in _MODELS}
    return wer_curves("AN4 test set under auto, scored on the 16-bit audio", models)


def _other_attacks(outcomes: Outcomes) -> str:
    targeted = []
    for attack in "cw", "qin":
        for model in _MODELS:
            rows = outcomes[attack].rows(math.inf, model)
            measures = [mean(rows, key) for key in ("peak_db", "snr_db", "mask_excess")]
            targeted.append([f"`{attack}`", f"`{model}`", hits(rows), *measures])
    noisy = [[f"{eps} dB" if eps else "Clean", *_side_by_side(outcomes["snr"], eps)] for eps in _SNRS]
    header = ["Attack", "Model", "Hits", "Peak dB", "SNR dB", "Excess over the masking threshold"]
    return f"{table(header, targeted)}\n\n{table(['WER % under `snr`', *_HEADER], noisy)}"


def _folder(defense: str) -> str:
    return f"defense-{defense.partition(':')[0]}"


def _defended(outcomes: Outcomes) -> str:
    rows = []
    for model in _MODELS:
        for defense in _DEFENSES:
            run = outcomes[_folder(defense)]
            attacked, bare = run.cell(_DEFENDED_EPS, model), outcomes[_folder("none")].rows(_DEFENDED_EPS, model)
            gain = "" if defense == "none" else difference(run.rows(_DEFENDED_EPS, model), bare)
            rates = [rate(run.cell(0, model)), rate(attacked, "naive_wer"), rate(attacked)]
            rows.append([f"`{model}`", "None" if defense == "none" else f"`{defense}`", *rates, gain])
    return table(["WER %", "Defence", "Clean", "Naive attack", "Adaptive attack", "That less no defence's"], rows)


ROBUST = Part(
    {
        "pgd": f"{_BOTH} --attack pgd --steps 50 --eps {flags(_PGD_BUDGETS)} --checks 0",
        "auto": f"{_BOTH} --eps {flags(_AUTO_BUDGETS)}",
    },
    _own_threat,
    _curves,
)
OTHER_ATTACKS = Part(
    {
        "cw": f"{_TARGETED} --attack cw",
        "qin": f"{_TARGETED} --attack qin",
        "snr": f"{_SAMPLED} --threat snr --eps {flags(_SNRS)}",
    },
    _other_attacks,
)
DEFENSES = Part(
    {
        _folder(defense): f"{_SAMPLED} --threat relative-audio --eps 0 {_DEFENDED_EPS}"
        + f" --defense {defense}" * (defense != "none")
        for defense in _DEFENSES
    },
    _defended,
)
