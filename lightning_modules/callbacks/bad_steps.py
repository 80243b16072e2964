"""The guard against steps that would ruin the weights."""

from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from mishear.core.errors import InputError

_MOST_SKIPS_IN_A_ROW = 50  # float16 skips up to about 20 steps while it finds its scale


class SkipBadSteps(Callback):
    """Skips a step whose gradient is not finite, takes back its batch-norm statistics, and ends a run of such steps.

    The gradients are already pooled, so one process's bad batch makes all of them skip.
    """

    def __init__(self) -> None:
        self._skips_in_a_row = 0
        self._sound_statistics: list[Tensor] = []

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._sound_statistics = [statistic.clone() for statistic in _moving_statistics(pl_module)]

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: Any, optimizer: torch.optim.Optimizer) -> None:
        gradients = [weight.grad for weight in pl_module.parameters() if weight.grad is not None]
        is_sound = bool(torch.nn.utils.get_total_norm(gradients).isfinite())
        for tally in pl_module.step_tally, pl_module.epoch_tally:
            tally.add("skipped_steps", not is_sound)
        for statistic, sound in zip(_moving_statistics(pl_module), self._sound_statistics, strict=True):
            if is_sound:
                sound.copy_(trainer.strategy.reduce(statistic))
            statistic.copy_(sound)
        self._skips_in_a_row = 0 if is_sound else self._skips_in_a_row + 1
        skipped_all = self._skips_in_a_row == pl_module.total_steps and trainer.precision != "16-mixed"
        if skipped_all or self._skips_in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise divergence(trainer)
        if not is_sound:
            pl_module.zero_grad(set_to_none=True)


def divergence(trainer: Trainer) -> InputError:
    """Return the error that ends a run whose weights or gradients are no longer finite."""
    return InputError(f"training diverged in epoch {trainer.current_epoch + 1}; lower optimizer.lr")


def _moving_statistics(model: LightningModule) -> list[Tensor]:
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.training]
    return [buffer for norm in norms for buffer in norm.buffers() if buffer.is_floating_point()]
