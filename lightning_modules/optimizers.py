"""The optimisers of the weights."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mishear.lightning_modules.training_settings import OptimizerConfig
from mishear.models.tuned.matmul import linear

_MOMENTUM = 0.95
_ADAM_BETAS = (0.9, 0.99)
_ADAM_UPDATE_RMS = 0.2  # scaling Muon's update to this lets both share a learning rate
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def build_optimizer(
    model: nn.Module, settings: OptimizerConfig, dtype: torch.dtype = torch.float32
) -> torch.optim.Optimizer:
    """`dtype` is for Muon's matrix products."""
    assert settings.lr is not None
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
                for weights in self._alike([weight for weight in group["params"] if weight.grad is not None]):
                    gradients, states = [weight.grad for weight in weights], [self.state[weight] for weight in weights]
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                    torch._foreach_sub_(weights, direction(gradients, states), alpha=group["lr"])
        return loss

    def _alike(self, weights: list[Tensor]) -> Iterable[list[Tensor]]:
        """A GPU updates weights of one shape together, since launching their kernels takes longer than running them."""
        sets = defaultdict(list)
        for weight in weights:
            sets[id(weight) if weight.is_cpu else (weight.shape, self.state[weight].get("step"))].append(weight)
        return sets.values()


def _muon_direction(gradients: list[Any], states: list[dict[str, Any]], dtype: torch.dtype) -> list[Tensor]:
    for gradient, state in zip(gradients, states, strict=True):
        if not state:
            state["mean"] = torch.zeros_like(gradient)
    momenta = [state["mean"] for state in states]
    torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
    matrices = torch.stack(torch._foreach_lerp(gradients, momenta, _MOMENTUM)).flatten(2).to(dtype)
    directions = _ADAM_UPDATE_RMS * max(matrices.shape[1:]) ** 0.5 * _orthogonalize(matrices.squeeze(0))
    return list(directions.reshape(-1, *gradients[0].shape).float())


def _adam_direction(gradients: list[Any], states: list[dict[str, Any]]) -> list[Tensor]:
    for gradient, state in zip(gradients, states, strict=True):
        if not state:
            state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        state["step"] += 1
    step, means, squares = states[0]["step"], [state["mean"] for state in states], [state["square"] for state in states]
    torch._foreach_lerp_(means, gradients, 1 - _ADAM_BETAS[0])
    torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - _ADAM_BETAS[1])
    mean, square = torch.stack(means), torch.stack(squares)
    return list(mean / (1 - _ADAM_BETAS[0] ** step) / ((square / (1 - _ADAM_BETAS[1] ** step)).sqrt() + 1e-8))


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Bring the singular values of a matrix, or of each of a stack, close to 1."""
    if matrix.shape[-2] > matrix.shape[-1]:
        return _orthogonalize(matrix.mT).mT
    first, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / (matrix.norm(dim=(-2, -1), keepdim=True) + 1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = _times_transposed(matrix, matrix)
        matrix = first * matrix + _times_transposed(cubic * gram + quintic * _times_transposed(gram, gram), matrix.mT)
    return matrix


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    return linear(left, right) if left.dim() == 2 else left @ right.mT
