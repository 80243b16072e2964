"""A fine-tuned Hugging Face model as its difference from the original, at one byte for each weight that changed."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from mishear.core.errors import InputError

FAMILY = "difference"
_SCALE = ".scale"
_LEVELS = 127


def difference(trained: nn.Module, original: nn.Module) -> dict[str, Tensor]:
    """Return the changes of the weights. A matrix is rounded to 8 bits, with a scale for each row."""
    before, stored = original.state_dict(), {}
    for name, weight in (*trained.named_parameters(), *trained.named_buffers()):  # a tied weight comes once
        if name not in before or not (change := weight.detach().cpu() - before[name].cpu()).any():
            continue
        if change.dim() > 1:
            peaks = change.abs().amax(dim=tuple(range(1, change.dim())), keepdim=True)
            stored[name + _SCALE] = scale = peaks.clamp_min(torch.finfo().tiny * _LEVELS) / _LEVELS
            change = (change / scale).round().to(torch.int8)
        stored[name] = change.contiguous()
    return stored


def add_difference(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Add what `difference` returned to the original's weights."""
    weights = model.state_dict()
    for name, change in stored.items():
        if name in weights:
            weights[name] += change * stored.get(name + _SCALE, 1)
        elif name.removesuffix(_SCALE) not in weights:
            raise InputError(f"its original has no weight {name}")
