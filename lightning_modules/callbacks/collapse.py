"""Catastrophic overfitting (Wong et al., 2020): a model learns to defeat a one-step attack, and PGD beats it again."""

import logging
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

log = logging.getLogger(__name__)


class CollapseStop(Callback):
    """Ends training once the attacked WER is `rise` above its lowest, and the clean WER does not explain that."""

    def __init__(self, rise: float) -> None:
        self.rise = rise
        self.best: tuple[float, float] | None = None  # the lowest attacked WER, and the clean WER beside it
        self.has_collapsed = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.has_collapsed:
            trainer.should_stop = True
            log.warning("This run ended when its model overfitted to the training attack, and does not continue.")

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        # Past 100%, a WER only counts insertions.
        attacked, clean = (min(1.0, float(trainer.callback_metrics[key])) for key in ("val_attacked_wer", "val_wer"))
        best_attacked, best_clean = self.best = min(self.best or (attacked, clean), (attacked, clean))
        if attacked - best_attacked - max(0.0, clean - best_clean) >= self.rise:
            self.has_collapsed = trainer.should_stop = True
            log.warning(
                "Stopping: the attacked WER rose from %.1f%% to %.1f%%, so the model has overfitted to the training "
                "attack. More --steps or a smaller --step_size prevent that.",
                100 * best_attacked,
                100 * attacked,
            )

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "has_collapsed": self.has_collapsed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best, self.has_collapsed = state_dict["best"], state_dict["has_collapsed"]
