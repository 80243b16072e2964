"""The table of the epoch that training kept."""

import math
from collections.abc import Mapping

from mishear.reports.tables.table import Table
from mishear.run_files.history import Epoch, History

SCORES = {"val_wer": "Validation WER %", "val_attacked_wer": "Attacked WER %", "val_si_sdri": "SI-SDRi dB"}


def kept_epoch(history: History) -> Epoch:
    """The one whose weights are in the model file. Ties go to the later."""
    return min(reversed(history), key=lambda epoch: epoch.get("val_score", math.inf))


def history_table(histories: Mapping[str, History]) -> Table:
    kept = {name: kept_epoch(history) for name, history in histories.items()}
    keys = [key for key in SCORES if any(key in epoch for epoch in kept.values())]
    rows = [["Model", "Epochs", "Kept epoch", *(SCORES[key] for key in keys)]]
    for name, epoch in kept.items():
        scores = [f"{in_units(epoch, key):.1f}" if key in epoch else "-" for key in keys]
        rows.append([name, f"{histories[name][-1]['epoch']:.0f}", f"{epoch['epoch']:.0f}", *scores])
    return Table("Validation scores of the weights that training kept", rows)


def in_units(epoch: Epoch, key: str) -> float:
    return epoch[key] * (100 if key.endswith("_wer") else 1)
