"""What every kind of training shares."""

import time
from contextlib import AbstractContextManager
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.signals import SAMPLE_RATE
from mishear.lightning_modules.optimizers import build_optimizer
from mishear.lightning_modules.ranks import Ranks
from mishear.lightning_modules.tally import Tally
from mishear.lightning_modules.training_settings import OptimizerConfig
from mishear.lightning_modules.weight_average import WeightAverage

SCORE = "val_score"  # logged by each validation; the weights with the lowest are kept
_MOST_SKIPS_IN_A_ROW = 50  # float16 skips up to about 20 steps while it finds its scale


class TrainingModule(LightningModule):
    """A subclass adds its measures to `step_tally` in training, and to `scores` in validation."""

    def __init__(self, optimizer: OptimizerConfig | None) -> None:
        super().__init__()
        self.optimizer_settings = optimizer or OptimizerConfig()
        self.most_steps: int | None = None  # Lightning's own max_steps loses its place when a run resumes
        self.step_tally, self.epoch_tally, self.scores = Tally(), Tally(), Tally()
        self._average = WeightAverage(self.optimizer_settings.average)
        self._skips_in_a_row = 0
        self._sound_statistics: list[Tensor] = []
        self._batch_seconds = self._last_step_end = 0.0

    @property
    def ranks(self) -> Ranks:
        return Ranks.of(self.trainer)

    @property
    def total_steps(self) -> int:
        steps = int(self.trainer.estimated_stepping_batches)
        return min(steps, self.most_steps or steps)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        settings, steps = self.optimizer_settings, self.total_steps
        dtype = torch.bfloat16 if self.trainer.precision == "bf16-mixed" else torch.float32
        optimizer = build_optimizer(self, settings, dtype)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: settings.lr_factor((step + 0.5) / steps))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_train_start(self) -> None:
        self._sound_statistics = [statistic.clone() for statistic in self._moving_statistics()]
        self._last_step_end = time.monotonic()

    def on_train_epoch_start(self) -> None:
        self.epoch_tally, self._last_step_end = Tally(), time.monotonic()

    def on_train_batch_start(self, batch: Batch, batch_idx: int) -> None:
        self.step_tally, self._batch_seconds = Tally(), float(batch.lengths.sum()) / SAMPLE_RATE

    def on_after_backward(self) -> None:
        started, self._last_step_end = self._last_step_end, time.monotonic()
        self.step_tally.add("audio_per_second", self._batch_seconds, (self._last_step_end - started) / self.ranks.size)
        self.step_tally = self.step_tally.over(self.ranks)
        self.epoch_tally.absorb(self.step_tally.sums)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """The gradients are already pooled, so one process's bad batch makes all of them skip this step."""
        gradients = [weight.grad for weight in self.parameters() if weight.grad is not None]
        is_sound = bool(torch.nn.utils.get_total_norm(gradients).isfinite())
        for tally in self.step_tally, self.epoch_tally:
            tally.add("skipped_steps", not is_sound)
        for statistic, sound in zip(self._moving_statistics(), self._sound_statistics, strict=True):
            if is_sound:
                sound.copy_(self.trainer.strategy.reduce(statistic))
            statistic.copy_(sound)
        self._skips_in_a_row = 0 if is_sound else self._skips_in_a_row + 1
        skipped_all = self._skips_in_a_row == self.total_steps and self.trainer.precision != "16-mixed"
        if skipped_all or self._skips_in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise self._divergence()
        if not is_sound:
            self.zero_grad(set_to_none=True)

    def configure_gradient_clipping(self, optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> None:
        if not self._skips_in_a_row:  # a skipped step has no gradients, and clipping by value would raise
            super().configure_gradient_clipping(optimizer, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step + 1
        super().optimizer_step(*args, **kwargs)
        self._average.update(self._weights(), step)

    def on_validation_start(self) -> None:
        self._average.swap(self._weights())

    def on_validation_end(self) -> None:
        self._average.swap(self._weights())

    def validated_weights(self) -> AbstractContextManager[None]:
        return self._average.in_place_of(self._weights())

    def on_train_epoch_end(self) -> None:
        self.log_shared(self.epoch_tally.values)

    def log_shared(self, values: dict[str, float]) -> None:
        """For values that are the same in every process."""
        self.log_dict(values, sync_dist=True, reduce_fx="max")

    def take_scores(self) -> dict[str, float]:
        scores, self.scores = self.scores.over(self.ranks), Tally()
        return scores.values

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise self._divergence()
        checkpoint["mishear_epoch_tally"] = self.epoch_tally.sums
        checkpoint["mishear_average"] = self._average.values

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.epoch_tally = Tally(checkpoint.get("mishear_epoch_tally"))
        self._average.values = checkpoint.get("mishear_average", [])

    def _weights(self) -> list[Tensor]:
        return [*self.parameters(), *(buffer for buffer in self.buffers() if buffer.is_floating_point())]

    def _moving_statistics(self) -> list[Tensor]:
        norms = [module for module in self.modules() if isinstance(module, _BatchNorm) and module.training]
        return [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]

    def _divergence(self) -> InputError:
        return InputError(f"training diverged in epoch {self.current_epoch + 1}; lower optimizer.lr")
