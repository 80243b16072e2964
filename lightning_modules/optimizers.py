"""The optimisers of the weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mishear.lightning_modules.training_settings import Optimizer
from mishear.models.tuned.matmul import linear

_MOMENTUM = 0.95
_ADAM_BETAS = (0.9, 0.99)
_ADAM_UPDATE_RMS = 0.2  # scaling Muon's update to this lets both share a learning rate
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def build_optimizer(model: nn.Module, settings: Optimizer, dtype: torch.dtype = torch.float32) -> torch.optim.Optimizer:
    """`dtype` is for Muon's matrix products."""
    matrices = [weight for weight in model.parameters() if weight.dim() > 1]
    vectors = [weight for weight in model.parameters() if weight.dim() <= 1]
    groups: list[dict[str, Any]] = [{"params": matrices}, {"params": vectors, "weight_decay": 0.0}]
    if settings.name == "adamw":
        return torch.optim.AdamW(groups, settings.lr, weight_decay=settings.weight_decay)
    vectors.append(matrices.pop())  # Muon is for hidden layers, not the output layer
    groups[0]["orthogonal"] = True
    return Muon(groups, settings.lr, settings.weight_decay, dtype)


class Muon(torch.optim.Optimizer):
    """Jordan et al.'s (2024) update for the groups with `orthogonal` set, and AdamW's for the others.

    torch.optim.Muon takes no convolution weights, and needs a second optimiser beside it.
    """

    def __init__(
        self, groups: list[dict[str, Any]], lr: float, weight_decay: float, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "orthogonal": False})
        self.dtype = dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        with torch.no_grad():
            for group in self.param_groups:
                direction = partial(_muon_direction, dtype=self.dtype) if group["orthogonal"] else _adam_direction
                for weight in group["params"]:
                    if weight.grad is not None:
                        weight.mul_(1 - group["lr"] * group["weight_decay"])
                        weight.sub_(direction(weight.grad, self.state[weight]), alpha=group["lr"])
        return loss


def _muon_direction(gradient: Tensor, state: dict[str, Any], dtype: torch.dtype) -> Tensor:
    if not state:
        state["mean"] = torch.zeros_like(gradient)
    momentum = state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    matrix = gradient.lerp(momentum, _MOMENTUM).flatten(1).to(dtype)
    return (_ADAM_UPDATE_RMS * max(matrix.shape) ** 0.5 * _orthogonalize(matrix)).reshape(gradient.shape)


def _adam_direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    step = state["step"] = state["step"] + 1
    mean = state["mean"].lerp_(gradient, 1 - _ADAM_BETAS[0])
    square = state["square"].lerp_(gradient.square(), 1 - _ADAM_BETAS[1])
    return mean / (1 - _ADAM_BETAS[0] ** step) / ((square / (1 - _ADAM_BETAS[1] ** step)).sqrt() + 1e-8)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values close to 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalize(matrix.T).T
    first, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = linear(matrix, matrix)
        matrix = first * matrix + linear(cubic * gram + quintic * linear(gram, gram), matrix.T)
    return matrix
