"""An exponential moving average of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


class WeightAverage:
    """Lightning's own callback lends its average to validation only, and the model file needs it too."""

    def __init__(self, decay: float) -> None:
        self.decay = decay
        self.values: list[Tensor] = []  # empty before the first step, and with no decay

    @torch.no_grad()
    def update(self, weights: list[Tensor], step: int) -> None:
        """Steps count from 1. The first ones get a plain mean, so that the starting weights do not linger."""
        if self.decay:
            share = max(1 - self.decay, 1 / step)
            pairs = zip(self.values or weights, weights, strict=True)
            self.values = [value.to(weight).lerp(weight, share) for value, weight in pairs]

    @torch.no_grad()
    def swap(self, weights: list[Tensor]) -> None:
        for index, value in enumerate(self.values):
            self.values[index] = weights[index].clone()
            weights[index].copy_(value)

    @contextmanager
    def in_place_of(self, weights: list[Tensor]) -> Iterator[None]:
        self.swap(weights)
        try:
            yield
        finally:
            self.swap(weights)
