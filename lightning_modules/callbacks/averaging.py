"""A moving average of the weights, kept by Lightning's own callback."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor


def moving_average(decay: float, device: torch.device) -> WeightAveraging:
    """Return the callback. Its first steps get a plain mean, so that the starting weights do not linger."""
    return WeightAveraging(device, multi_avg_fn=partial(_update, decay))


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
