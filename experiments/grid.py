"""Parenza et al.'s grid of training and attack budgets, and the bound of their listing."""

from mishear.experiments.curves import wer_curves
from mishear.experiments.page import Outcomes, Part
from mishear.experiments.tables import budget, difference, flags, mean, rate, table, text_rates

_START = "ds2-an4"
_TRAINED = {eps: f"trained-{eps:g}/model.safetensors" for eps in (0, 0.01, 0.1, 0.3, 1, 10)}
_MODELS = {"`ds2-an4`": _START} | {f"Trained at {eps:g}" if eps else "Control": path for eps, path in _TRAINED.items()}
_BUDGETS = (0, 0.01, 0.03, 0.1, 0.3, 1, 10)
_PAPERS_BUDGETS = (0.01, 0.1, 1, 10)
# Validating only at the end keeps the last weights, as the paper does.
_TRAIN = (
    f"train --config fast --recognizer {_START} --data $DATA/an4 --eps {{:g}} "
    "--adversary.ramp_share 0.6667 --trainer.check_val_every_n_epoch 15"
)
_ATTACK = "evaluate --data $DATA/an4 --attack pgd"


def _grid(outcomes: Outcomes) -> str:
    run, resistible = outcomes["grid"], [eps for eps in _BUDGETS if eps < 1]
    rates = [[label, *(rate(run.cell(eps, model)) for eps in _BUDGETS)] for label, model in _MODELS.items()]
    gains = [
        [label, *(difference(run.rows(eps, model), run.rows(eps, _TRAINED[0])) for eps in resistible)]
        for label, model in _MODELS.items()
        if model not in (_START, _TRAINED[0])
    ]
    characters = [
        [label, *(text_rates(run.rows(eps, model), "cer")[0] for eps in _BUDGETS)] for label, model in _MODELS.items()
    ]
    return "\n\n".join(
        [
            table(["WER %", *map(budget, _BUDGETS)], rates),
            table(["WER less the control's, paired", *map(budget, resistible)], gains),
            table(["CER %", *map(budget, _BUDGETS)], characters),
        ]
    )


def _curves(outcomes: Outcomes) -> bytes:
    run = outcomes["grid"]
    models = {label.strip("`"): [run.cell(eps, model) for eps in _BUDGETS] for label, model in _MODELS.items()}
    return wer_curves("AN4 test set, 20 steps of PGD", models)


def _listing(outcomes: Outcomes) -> str:
    rows = []
    for label, run in ("The prose", outcomes["grid"]), ("The listing", outcomes["as-printed"]):
        for eps in _PAPERS_BUDGETS:
            cell, snr = run.cell(eps, _START), mean(run.rows(eps, _START), "snr_db")
            rows.append([label, f"{eps:g}", rate(cell, "feature_wer"), rate(cell), snr])
    return table(
        ["`ds2-an4` under the bound of", "eps", "WER % on the spectrogram", "WER % on its audio", "SNR dB"], rows
    )


GRID = Part(
    {f"trained-{eps:g}": _TRAIN.format(eps) for eps in _TRAINED}
    | {
        "grid": f"{_ATTACK} --recognizer {' '.join(_MODELS.values())}",
        "as-printed": f"{_ATTACK} --recognizer {_START} --threat relative-as-printed --eps {flags(_PAPERS_BUDGETS)}",
    },
    lambda outcomes: f"{_grid(outcomes)}\n\n{_listing(outcomes)}",
    _curves,
)
