"""What every kind of training shares."""

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler

from mishear.core.errors import InputError
from mishear.lightning_modules.optimizers import build_optimizer
from mishear.lightning_modules.training_settings import Optimizer

SCORE = "val_score"  # logged by each validation; the weights with the lowest are kept


class Training(LightningModule):
    def __init__(self, optimizer: Optimizer | None) -> None:
        super().__init__()
        self.optimizer_settings = optimizer or Optimizer()

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings = self.optimizer_settings
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
        optimizer = build_optimizer(self, settings, dtype)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.lr_factor((step + 0.5) / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_epoch_end(self) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise InputError(f"training diverged in epoch {self.current_epoch + 1}; lower optimizer.lr")
