"""Takahashi et al.'s measures of a perturbation. Both are 0.1 for a change that is a tenth of the clip."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

Penalty = Callable[[Tensor, Tensor], Tensor]  # (clean, change), both unpadded

_PATCH = 512  # samples
_QUIET_PATCH_SHARE = 0.01  # of the mean patch's norm; a silent patch would otherwise weigh without limit
_NORM_FLOOR = 1e-6  # against division by zero


def l2(clean: Tensor, change: Tensor) -> Tensor:
    """Return the L2 norm of the change over that of the clean clip. Both have the shape (time,)."""
    return change.norm() / (clean.norm() + _NORM_FLOOR)


def short_term_power_ratio(clean: Tensor, change: Tensor) -> Tensor:
    """Return the ratio of `l2`, averaged over patches of 32 ms, so that the change must hide under the speech."""
    signal, noise = (functional.pad(x, (0, -len(x) % _PATCH)).view(-1, _PATCH).norm(dim=1) for x in (clean, change))
    return (noise / signal.clamp_min(_QUIET_PATCH_SHARE * signal.mean() + _NORM_FLOOR)).mean()


PENALTIES: dict[str, Penalty] = {"l2": l2, "stpr": short_term_power_ratio}
