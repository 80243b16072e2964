"""Putting stored weights into a model, all of them or none."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor, nn

from mishear.core.errors import InputError


def load_weights(path: Path, weights: Mapping[str, Tensor], model: nn.Module) -> None:
    """Put the weights that were read from `path` into `model`, unless `check_weights` refuses them."""
    check_weights(path, weights, model.state_dict())
    model.load_state_dict(weights)


def check_weights(path: Path, found: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> None:
    """Refuse a file whose weights are not exactly the expected names and shapes, or are not finite."""
    if missing := sorted(expected.keys() - found.keys()):
        raise InputError(f"{path} lacks the weight {_first_of(missing)}")
    if unexpected := sorted(found.keys() - expected.keys()):
        raise InputError(f"{path} has the unexpected weight {_first_of(unexpected)}")
    for name, weight in found.items():
        if weight.shape != expected[name].shape:
            raise InputError(f"{path}: {name} has shape {list(weight.shape)}, not {list(expected[name].shape)}")
        if not weight.isfinite().all() and not torch.equal(weight, expected[name].to(weight.device)):  # or is a mask
            raise InputError(f"{path}: {name} holds NaN or infinite values")


def checksum(weights: Mapping[str, Tensor]) -> str:
    """Return the SHA-256 of the weights' bytes, in the order of their names."""
    digest = hashlib.sha256()
    for name in sorted(name for name, weight in weights.items() if isinstance(weight, Tensor)):
        digest.update(weights[name].cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _first_of(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1} more" if len(names) > 1 else "")
