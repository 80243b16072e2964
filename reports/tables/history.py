"""The table of the epoch that training kept."""

import math
from collections.abc import Mapping

from mishear.reports.tables.table import Table
from mishear.run_files.history import Epoch, History

SCORES = {"val_wer": "Validation WER %", "val_attacked_wer": "Attacked WER %", "val_si_sdri": "SI-SDRi dB"}


def kept_epoch(history: History) -> Epoch:
    """Return the epoch whose weights are in the model file: that of the best score, or the later of a tie."""
    return min(reversed(history), key=lambda epoch: epoch.get("val_score", math.inf))


def history_table(histories: Mapping[str, History]) -> Table:
    """Tabulate the validation scores of each model's kept weights. `histories` are keyed by the model's name."""
    kept = {name: kept_epoch(history) for name, history in histories.items()}
    keys = [key for key in SCORES if any(key in epoch for epoch in kept.values())]
    rows = [["Model", "Epochs", "Kept epoch", *(SCORES[key] for key in keys)]]
    for name, epoch in kept.items():
        scores = [f"{in_units(epoch, key):.1f}" if key in epoch else "-" for key in keys]
        rows.append([name, f"{histories[name][-1]['epoch']:.0f}", f"{epoch['epoch']:.0f}", *scores])
    return Table("Validation scores of the weights that training kept", rows)


def in_units(epoch: Epoch, key: str) -> float:
    """Return a metric as it is shown: an error rate in percent, and any other as it is stored."""
    return epoch[key] * (100 if key.endswith("_wer") else 1)
