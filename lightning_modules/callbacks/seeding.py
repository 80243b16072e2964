"""Randomness that does not depend on what was drawn before."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer

from mishear.core.seeding import derive_seed


class SeedEachStep(Callback):
    """Seeds PyTorch from the position in training, so that a resumed run has the dropout of an unbroken one."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        torch.manual_seed(derive_seed(self.seed, trainer.current_epoch, batch_idx) + trainer.global_rank)
