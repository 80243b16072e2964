"""What a training run leaves on disk, and when."""

import logging
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from mishear.core.errors import Stopped, check_number
from mishear.lightning_modules.callbacks.averaging import validated_weights
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.training_module import SCORE, TrainingModule
from mishear.run_files.history import write_history
from mishear.run_files.names import STATE_FILE
from mishear.run_files.training_state import Position, WholeFileIO, stamp

SAVE_MINUTES = 10.0
_SHOWN = {
    "eps": "eps {:.3g}",
    "train_loss": "loss {:.3f}",
    "val_wer": "validation WER {:.1%}",
    "val_attacked_wer": "attacked {:.1%}",
    "val_si_sdri": "validation SI-SDRi {:.2f} dB",
}
_SHOWN_UNLESS_ZERO = {
    "attack_failures": "{:.0f} attacks failed",
    "skipped_clips": "{:.0f} clips skipped",
    "skipped_steps": "{:.0f} steps skipped",
}

log = logging.getLogger(__name__)


class RunKeeper(Checkpoint):
    """Saves the latest state after each epoch, by the clock and before a stop; and the best weights and the metrics.

    Without a folder it only calls `save_model` for the best weights.
    Lightning runs a `Checkpoint` after the module's own end of epoch, which logs that epoch's metrics.
    """

    def __init__(self, folder: Path | None, save_model: Callable[[], None], minutes: float = SAVE_MINUTES) -> None:
        check_number("save_minutes", minutes, at_least=0)
        self.folder = folder
        self.save_model = save_model
        self.minutes = minutes
        self.before_saving: Callable[[], None] = lambda: None  # every process calls it, at the same step
        self.history: list[dict[str, float]] = []
        self.best_epoch = 0
        self.best_score = math.inf
        self._batches_done = 0  # in the epoch that is under way
        self._has_validated = False  # any clip, in that epoch
        self._stop_signal = self._saved_for_signal = 0
        self._epoch_start = self._last_save = time.monotonic()

    def stop_after_saving(self, number: int) -> None:
        """A signal handler. A second Ctrl-C does not wait."""
        if self._stop_signal and number == signal.SIGINT:
            raise Stopped(number)
        self._stop_signal = number

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.strategy.checkpoint_io = WholeFileIO()
        if self.history and not self._batches_done:
            self._write_what_derives(trainer)  # the job may have been killed just after it saved its state

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= _is_complete(pl_module)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._epoch_start, self._has_validated = time.monotonic(), False
        trainer.callback_metrics.clear()  # an epoch without validation must not inherit the last one's score

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        if self._saved_for_signal:  # not before, since the loggers get a step after its callbacks
            raise Stopped(self._saved_for_signal)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._batches_done = batch_idx + 1
        has_stepped = not self._batches_done % trainer.accumulate_grad_batches
        if _is_complete(pl_module):
            # Validate the final weights wherever the run ends, or they could never be kept.
            trainer.check_val_every_n_epoch, trainer.should_stop = 1, True
        elif self._batches_done < trainer.num_training_batches and has_stepped:
            is_due = time.monotonic() - self._last_save >= 60 * self.minutes
            stops, dues = zip(*Ranks.of(trainer).gathered((self._stop_signal, is_due)), strict=True)
            if any(stops) or any(dues):
                self._save_state(trainer)
            self._saved_for_signal = max(stops)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._has_validated |= bool(batch.ids)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        row = {"epoch": epoch, "step": trainer.global_step, "seconds": time.monotonic() - self._epoch_start}
        row |= {name: float(value) for name, value in sorted(trainer.callback_metrics.items()) if "/" not in name}
        self.history.append(row)
        self._batches_done = 0
        if SCORE in row and not any(Ranks.of(trainer).gathered(self._has_validated)):
            # All of the validation audio has gone bad, so there is no score, and the latest weights are kept.
            for name in [name for name in row if name.startswith("val_")]:
                del row[name]
            self.best_score = math.inf
        # Ties go to the later epoch, as does everything before the first validation.
        if (score := row.get(SCORE, math.inf)) <= self.best_score:
            self.best_epoch, self.best_score = epoch, score
        self._save_state(trainer)
        self._write_what_derives(trainer)
        shown = [form.format(row[name]) for name, form in _SHOWN.items() if name in row]
        shown += [form.format(row[name]) for name, form in _SHOWN_UNLESS_ZERO.items() if row.get(name)]
        log.info("epoch %d/%s: %s (%.0f s)", epoch, trainer.max_epochs, ", ".join(shown), row["seconds"])
        if (number := max(Ranks.of(trainer).gathered(self._stop_signal))) and not trainer.should_stop:
            raise Stopped(number)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        stamp(checkpoint, Position(len(self.history), self._batches_done))

    def state_dict(self) -> dict[str, Any]:
        best = {"best_epoch": self.best_epoch, "best_score": self.best_score}
        under_way = {"batches_done": self._batches_done, "epoch_seconds": time.monotonic() - self._epoch_start}
        return {"history": self.history} | best | under_way

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history = state_dict["history"]
        self.best_epoch, self.best_score = state_dict["best_epoch"], state_dict["best_score"]
        self._batches_done = state_dict.get("batches_done", 0)
        self._epoch_start = time.monotonic() - state_dict.get("epoch_seconds", 0)

    def _save_state(self, trainer: Trainer) -> None:
        self.before_saving()
        if self.folder:
            trainer.save_checkpoint(self.folder / STATE_FILE, weights_only=False)
        self._last_save = time.monotonic()

    def _write_what_derives(self, trainer: Trainer) -> None:
        """From the state at the end of an epoch."""
        if self.best_epoch == len(self.history) and (trainer.is_global_zero or not self.folder):
            with validated_weights(trainer):
                self.save_model()
        if self.folder and trainer.is_global_zero:
            write_history(self.folder, self.history)


def _is_complete(module: LightningModule) -> bool:
    assert isinstance(module, TrainingModule)
    return module.global_step >= module.total_steps
