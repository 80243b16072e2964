"""The relative ball as a step class of MadryLab's `robustness` package (`pip install --no-deps robustness`)."""

import torch
from robustness.attack_steps import AttackerStep
from torch import Tensor

from mishear.attacks.threats.relative import RELATIVE_FLOOR


class RelativeStep(AttackerStep):
    """For magnitude spectrograms. As in `LinfStep`, `step_size` is in the units of `eps`."""

    def project(self, x: Tensor) -> Tensor:
        radius = self.eps * self._scale()
        return x.clamp(self.orig_input - radius, self.orig_input + radius).clamp_min(0.0)

    def step(self, x: Tensor, g: Tensor) -> Tensor:
        return x + self.step_size * self._scale() * g.sign()

    def random_perturb(self, x: Tensor) -> Tensor:
        return self.project(x + self.eps * self._scale() * (2 * torch.rand_like(x) - 1))

    def _scale(self) -> Tensor:
        return self.orig_input + RELATIVE_FLOOR
