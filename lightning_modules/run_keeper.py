"""What a training run leaves on disk after each epoch."""

import csv
import logging
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from mishear.core.errors import InputError, check_format_version
from mishear.lightning_modules.training import SCORE

FORMAT_VERSION = 1
MODEL_FILE, STATE_FILE, METRICS_FILE = "model.safetensors", "last.ckpt", "metrics.csv"
_SHOWN = {
    "eps": "eps {:.3g}",
    "train_loss": "loss {:.3f}",
    "val_wer": "validation WER {:.1%}",
    "val_attacked_wer": "attacked {:.1%}",
    "val_si_sdri": "validation SI-SDRi {:.2f} dB",
}
_SHOWN_UNLESS_ZERO = {"attack_failures": "{:.0f} attacks failed", "skipped_clips": "{:.0f} clips skipped"}

log = logging.getLogger(__name__)


class RunKeeper(Checkpoint):
    """Writes the latest state whatever its score, the best weights, and a row of metrics per epoch.

    Lightning runs a `Checkpoint` after the module's own end of epoch, so diverged weights are never saved.
    """

    def __init__(self, folder: Path, save_model: Callable[[Path], None]) -> None:
        self.folder = folder
        self.save_model = save_model
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0
        self.best_score = math.inf
        self._epoch_start = 0.0

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epoch_start = time.monotonic()
        trainer.callback_metrics.clear()  # an epoch without validation must not inherit the last one's score

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        if trainer.global_step >= trainer.estimated_stepping_batches:
            # Validate the final weights wherever the run ends, or they could never be kept.
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        row = {"epoch": epoch, "step": trainer.global_step, "seconds": time.monotonic() - self._epoch_start}
        row |= {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.history.append(row)
        # Ties go to the later epoch, as does everything before the first validation.
        if (score := row.get(SCORE, math.inf)) <= self.best_score:
            self.best_epoch, self.best_score = epoch, score
            self.save_model(self.folder / MODEL_FILE)
        self._write_metrics()
        trainer.save_checkpoint(self.folder / STATE_FILE, weights_only=False)
        shown = [form.format(row[name]) for name, form in _SHOWN.items() if name in row]
        shown += [form.format(row[name]) for name, form in _SHOWN_UNLESS_ZERO.items() if row.get(name)]
        log.info("epoch %d/%s: %s (%.0f s)", epoch, trainer.max_epochs, ", ".join(shown), row["seconds"])

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["mishear_format_version"] = FORMAT_VERSION

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best_epoch": self.best_epoch, "best_score": self.best_score}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self.best_epoch, self.best_score = state_dict["best_epoch"], state_dict["best_score"]

    def _write_metrics(self) -> None:
        columns = list(dict.fromkeys(name for row in self.history for name in row))
        with (self.folder / METRICS_FILE).open("w", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows({name: round(value, 6) for name, value in row.items()} for row in self.history)


def saved_state(folder: Path) -> Path | None:
    """The state to resume from, or None if no epoch has finished."""
    path, model = folder / STATE_FILE, folder / MODEL_FILE
    if not path.exists():
        if model.exists():
            raise InputError(f"{path} is missing, so the run cannot resume; start a new one from {model}")
        return None
    try:
        state = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        version = state.get("mishear_format_version")
    except Exception:  # damaged bytes can make the unpickler raise nearly anything
        raise InputError(f"{path} is damaged; start a new run from {model}") from None
    check_format_version(path, version, FORMAT_VERSION)
    return path
