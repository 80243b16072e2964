"""The backward pass of an attack under mixed precision."""

import torch
from torch import Tensor

from mishear.core.signals import choose_rows, per_utterance, row_peaks

_LARGEST_SCALE = 2.0**12  # and the first
_BACKOFF = 16.0  # by which a scale falls when its gradient overflows
_MOST_RETRIES = 5  # which reach a scale of 2**-8
_REGROWTH = 2 ** (1 / 16)  # per step, since gradients shrink as an attack converges


class LossScale:
    """Small gradients vanish in float16 unless the loss is scaled up, and large ones overflow if it is.

    Each utterance has a scale of its own, which is remembered from step to step.
    """

    _scales: Tensor | None = None

    def gradient(self, values: Tensor, variable: Tensor) -> Tensor:
        """Return the float32 gradient of `values` (batch,) for `variable` (batch, ...), whose rows are independent."""
        is_scaled = _may_use_float16(variable.device.type)

        def at(scales: Tensor) -> Tensor:
            # Under autocast, the backward pass of even a float32 product would run in half precision.
            with torch.autocast(variable.device.type, enabled=False):
                (found,) = torch.autograd.grad(values, variable, scales, retain_graph=is_scaled, materialize_grads=True)
            return found / per_utterance(scales, found) if is_scaled else found

        if not is_scaled:
            return at(torch.ones_like(values))
        scales = trial = torch.full_like(values, _LARGEST_SCALE) if self._scales is None else self._scales
        gradient = at(scales)
        for _ in range(_MOST_RETRIES):
            if not (overflows := ~row_peaks(gradient).isfinite()).any():
                break
            trial = torch.where(overflows, trial / _BACKOFF, trial)
            gradient = choose_rows(overflows, at(trial), gradient)
        # A gradient that is non-finite at every scale says nothing about the scale.
        scales = torch.where(row_peaks(gradient).isfinite(), trial, scales)
        self._scales = (scales * _REGROWTH).clamp_max(_LARGEST_SCALE)
        return gradient


def _may_use_float16(device: str) -> bool:
    # Autocast can run cuDNN's RNNs in float16 even when it is asked for bfloat16.
    return torch.is_autocast_enabled(device) and (device == "cuda" or torch.get_autocast_dtype(device) == torch.float16)
