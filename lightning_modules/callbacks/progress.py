"""The progress of training."""

from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer

from mishear.core.progress import Meter
from mishear.lightning_modules.training_module import TrainingModule


class Progress(Callback):
    """The time left is that of the whole run."""

    def __init__(self) -> None:
        self._meters: dict[str, Meter] = {}

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        assert isinstance(pl_module, TrainingModule)
        if "training" not in self._meters:
            self._meters["training"] = Meter("training", pl_module.total_steps, "steps", done=trainer.global_step)

    def on_before_optimizer_step(self, *_: Any, **__: Any) -> None:
        self._meters["training"].advance()

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._meters["validating"] = Meter("validating", sum(trainer.num_val_batches), "batches")

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._meters["validating"].advance()

    def on_validation_end(self, *_: Any, **__: Any) -> None:
        self._meters.pop("validating").close()

    def _close(self, *_: Any, **__: Any) -> None:
        while self._meters:
            self._meters.popitem()[1].close()

    on_train_end = on_exception = _close
