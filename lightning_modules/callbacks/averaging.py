"""A moving average of the weights, kept by Lightning's own callback."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel


class _TrainedWeightAveraging(WeightAveraging):
    """Shows Lightning's callback only the weights that train, so that it keeps no copy of the others."""

    @property
    def state_key(self) -> str:
        return WeightAveraging.__name__

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            self._average_model = AveragedModel(_trained(pl_module), self._device, use_buffers=True, **self._kwargs)

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, *batch: Any, **options: Any) -> None:
        super().on_train_batch_end(trainer, _trained(pl_module), *batch, **options)

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_train_end(trainer, _trained(pl_module))

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_validation_epoch_start(trainer, _trained(pl_module))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: Any) -> None:
        super().on_validation_epoch_end(trainer, _trained(pl_module))

    def on_load_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        averages = {name: checkpoint["state_dict"][name] for name in _trained(pl_module).state_dict()}
        super().on_load_checkpoint(trainer, pl_module, checkpoint | {"state_dict": averages})


def _trained(module: nn.Module) -> Any:
    """A bare module that has the trainable weights and the buffers of `module` under their names."""
    part = nn.Module()
    part._parameters = {name: own for name, own in module._parameters.items() if own is not None and own.requires_grad}
    part._buffers, part._non_persistent_buffers_set = module._buffers, module._non_persistent_buffers_set
    part._modules = {name: _trained(own) for name, own in module._modules.items() if own is not None}
    return part


def moving_average(decay: float, device: torch.device) -> WeightAveraging:
    """Return the callback. Its first steps get a plain mean, so that the starting weights do not linger."""
    return _TrainedWeightAveraging(device, multi_avg_fn=partial(_update, decay))


@contextmanager
def validated_weights(trainer: Trainer) -> Iterator[None]:
    """Put the weights that validation sees into the model meanwhile: the average, if any callback keeps one."""
    averages = [callback for callback in trainer.callbacks if isinstance(callback, WeightAveraging)]  # type: ignore[attr-defined]
    for average in averages:
        average.on_validation_epoch_start(trainer, trainer.lightning_module)
    try:
        yield
    finally:
        for average in averages:
            average.on_validation_epoch_end(trainer, trainer.lightning_module)


@torch.no_grad()
def _update(decay: float, averages: list[Tensor], weights: list[Tensor], count: Tensor | int) -> None:
    if averages[0].is_floating_point():
        torch._foreach_lerp_(averages, weights, max(1 - decay, 1 / (int(count) + 1)))
    else:
        torch._foreach_copy_(averages, weights)
