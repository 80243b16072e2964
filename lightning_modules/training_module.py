"""What every kind of training shares."""

import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, ClassVar, cast

import torch
from pytorch_lightning import Callback, LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import nn

from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.datamodules import SpeechDataModule
from mishear.datamodules.training_audio import training_audio
from mishear.lightning_modules.callbacks.averaging import moving_average, validated_weights
from mishear.lightning_modules.callbacks.bad_steps import SkipBadSteps, divergence
from mishear.lightning_modules.callbacks.throughput import AudioThroughput
from mishear.lightning_modules.optimizers import build_optimizer
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.tally import Tally
from mishear.lightning_modules.training_settings import OptimizerConfig
from mishear.models import Separator, lightning_checkpoint, provenance
from mishear.models.deepspeech2.network import DeepSpeech2
from mishear.models.huggingface.pretrained import Pretrained
from mishear.models.saveable import Saveable
from mishear.models.trained_parts import fixed_weights
from mishear.run_files.training_state import migrate_average

SCORE = "val_score"  # logged by each validation; lower is better
_LR, _FINE_TUNING_LR = 1e-3, 2e-5  # the first would wipe out a large model's pretraining
_COUNTS = ("attack_failures", "skipped_clips", "skipped_steps")
_STATES = {"state_dict", "current_model_state"}  # with a moving average, the first holds that
_IN_PROGRESS_BAR = ("train/loss", "val_wer", "val_attacked_wer", "val_si_sdri")


class TrainingModule(LightningModule):
    """A subclass adds its measures to `step_tally` in training, and to `scores` in validation.

    Each step logs its measures as `train/NAME`, and each epoch their means under the names that metrics.csv has.
    """

    model_path: ClassVar[str]  # where in this module the trained model is

    def __init__(self, model: nn.Module, optimizer: OptimizerConfig, settings: Mapping[str, Any]) -> None:
        """`settings` are the subclass's other arguments as plain values, for `load_from_checkpoint`."""
        super().__init__()
        default_lr = _LR if isinstance(model, DeepSpeech2 | Separator) else _FINE_TUNING_LR
        optimizer = replace(optimizer, lr=optimizer.lr or default_lr)
        argument = self.model_path.rpartition(".")[2]
        self.save_hyperparameters(
            {argument: lightning_checkpoint.describe(model), **settings, "optimizer": asdict(optimizer)}
        )
        self.optimizer_settings = optimizer
        # If there are any, the fixed weights load from the model's source, and checkpoints leave them out.
        self.trained_parts: dict[str, Any] = {}
        self.most_steps: int | None = None  # for jobs, since Lightning's own max_steps loses its place in a resume
        self._own_callbacks: list[Callback] = []
        self.step_tally, self.epoch_tally, self.scores = Tally(), Tally(), Tally()
        for module in model.train().modules():
            if isinstance(module, nn.Dropout) and optimizer.dropout is not None:
                module.p = optimizer.dropout

    @property
    def trained_model(self) -> Saveable:
        """The recogniser or separator whose weights this module trains."""
        return cast("Saveable", self.get_submodule(self.model_path))

    @property
    def total_steps(self) -> int:
        """The optimiser's steps in the whole run, over which the learning rate and eps follow their schedules."""
        if math.isinf(steps := self.trainer.estimated_stepping_batches) or steps < 0:
            raise InputError("the schedules of training need its length; give the Trainer max_epochs or max_steps")
        return min(int(steps), self.most_steps or int(steps))

    def configure_optimizers(self) -> OptimizerLRScheduler:
        if not any(weight.requires_grad for weight in self.parameters()):
            raise InputError("no weight of the model requires a gradient, so there is nothing to train")
        settings, steps = self.optimizer_settings, self.total_steps
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
        optimizer = build_optimizer(self, settings, dtype)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.lr_factor((step + 0.5) / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def configure_callbacks(self) -> list[Callback]:
        if self.trainer.state.fn != "fit":
            return []
        decay = self.optimizer_settings.average
        averages = [moving_average(decay, self.trainer.strategy.root_device)] if decay else []
        self._own_callbacks = [SkipBadSteps(), AudioThroughput(), *averages, *self.further_callbacks()]
        return self._own_callbacks

    def further_callbacks(self) -> list[Callback]:
        """Return the callbacks that only this kind of training has."""
        return []

    def teardown(self, stage: str) -> None:
        """The Trainer would keep this module's callbacks, and apply its old average to whatever it runs next."""
        self.trainer.callbacks = [own for own in self.trainer.callbacks if own not in self._own_callbacks]  # type: ignore[attr-defined]
        self._own_callbacks = []

    def on_validation_batch_start(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        _check_batch(batch)

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        # A skipped step has no gradients, and clipping by value would raise.
        if any(weight.grad is not None for weight in self.parameters()):
            super().configure_gradient_clipping(optimizer, *args, **kwargs)

    def on_fit_start(self) -> None:
        """Note the training audio in the model, so that it is never scored on that by mistake."""
        self._note_change()
        if isinstance(data := getattr(self.trainer, "datamodule", None), SpeechDataModule):
            seen = data.training_recordings() | training_audio(self)
            provenance.note_training(self.trained_model, seen)

    def on_train_epoch_start(self) -> None:
        self.epoch_tally = Tally()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        _check_batch(batch)
        self.step_tally = Tally()

    def on_after_backward(self) -> None:
        self.step_tally = self.step_tally.over(Ranks.of(self.trainer))
        self.epoch_tally.absorb(self.step_tally.sums)

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        so_far = {name: count for name, count in self.epoch_tally.values.items() if name in _COUNTS}
        values = self.step_tally.values | so_far | self.schedules()
        values["lr"] = self.trainer.optimizers[0].param_groups[0]["lr"]
        self._log({f"train/{name.removeprefix('train_')}": value for name, value in values.items()})

    def on_train_epoch_end(self) -> None:
        self.log_shared(self.epoch_tally.values | self.schedules())

    def schedules(self) -> dict[str, float]:
        """Return the settings that change during training, as they are now."""
        return {}

    def log_shared(self, values: dict[str, float]) -> None:
        """Log an epoch's values, which are the same in every process."""
        self._log(values, sync_dist=True, reduce_fx="max")

    def _log(self, values: dict[str, float], **options: Any) -> None:
        for name, value in values.items():
            self.log(name, value, prog_bar=name in _IN_PROGRESS_BAR, **options)

    def take_scores(self) -> dict[str, float]:
        """Return the means of `scores` over all processes, and start them again."""
        scores, self.scores = self.scores.over(Ranks.of(self.trainer)), Tally()
        return scores.values

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise divergence(self.trainer)
        if "callbacks" not in checkpoint and self.trainer.state.status == "running":
            with validated_weights(self.trainer):  # with save_weights_only, Lightning does not ask its averaging
                checkpoint["state_dict"] = {name: weight.clone() for name, weight in self.state_dict().items()}
        fixed = fixed_weights(self)
        for key in checkpoint.keys() & _STATES if fixed else ():
            trained = {name: weight for name, weight in checkpoint[key].items() if name not in fixed}
            checkpoint[key] = trained if self.trained_parts else self.state_dict() | trained
        checkpoint["mishear_epoch_tally"] = self.epoch_tally.sums
        model, audio = self.trained_model, training_audio(self)
        lightning_checkpoint.stamp(checkpoint, model, self.model_path, audio, self.trained_parts)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.epoch_tally = Tally(checkpoint.get("mishear_epoch_tally"))
        migrate_average(checkpoint, self)
        lightning_checkpoint.check_fixed_weights(checkpoint, self.trained_parts)
        for key in checkpoint.keys() & _STATES if self.trained_parts else ():
            checkpoint[key] = fixed_weights(self) | checkpoint[key]
        lightning_checkpoint.note_training_audio(self.trained_model, checkpoint)
        self._note_change()

    def _note_change(self) -> None:
        if isinstance(model := self.trained_model, Pretrained):
            model.note_change()


def _check_batch(batch: object) -> None:
    if not isinstance(batch, Batch):
        raise InputError("a DataLoader of your own must yield mishear.Batch; make each with mishear.Batch.of")
