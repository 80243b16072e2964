"""Training, as Weights & Biases shows it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from pytorch_lightning import Callback, LightningModule, Trainer

from mishear.lightning_modules.adversarial_training import AdversarialTraining
from mishear.lightning_modules.training_module import TrainingModule
from mishear.reports.wandb_panels import never_fatal

if TYPE_CHECKING:
    from wandb import Run

_MOST_POINTS = 5000  # of a training curve
_COUNTS = ("attack_failures", "skipped_clips", "skipped_steps")


class Dashboard(Callback):
    """Curves have `step` as their own axis, since W&B drops a point whose built-in step lies before a resume."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        with never_fatal():
            run.define_metric("step", hidden=True)
            for section in "train", "val":
                run.define_metric(f"{section}/*", step_metric="step")

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(pl_module, TrainingModule)
        has_stepped = "skipped_steps" in pl_module.step_tally.sums
        if not has_stepped or trainer.global_step % max(1, pl_module.total_steps // _MOST_POINTS):
            return
        so_far = {name: count for name, count in pl_module.epoch_tally.values.items() if name in _COUNTS}
        values = pl_module.step_tally.values | so_far | {"lr": trainer.optimizers[0].param_groups[0]["lr"]}
        if isinstance(pl_module, AdversarialTraining):
            values["eps"] = pl_module.eps_at(trainer.global_step)
        self._log(trainer, "train", values)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: float(value) for name, value in trainer.callback_metrics.items() if name.startswith("val_")}
        if {"val_loss", "val_attacked_loss"} <= scores.keys():
            scores["attack_strength"] = scores["val_attacked_loss"] - scores["val_loss"]
        self._log(trainer, "val", scores)

    def _log(self, trainer: Trainer, section: str, values: Mapping[str, float]) -> None:
        named = {f"{section}/{name.removeprefix(f'{section}_')}": value for name, value in values.items()}
        with never_fatal():
            self.run.log(named | {"step": trainer.global_step, "epoch": trainer.current_epoch + 1})
