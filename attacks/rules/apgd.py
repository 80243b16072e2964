"""Croce and Hein's (2020) APGD, with a step size and a schedule for each utterance."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, Update, UpdateRule
from mishear.core.signals import choose_rows, per_utterance

_NEW_STEP_SHARE = 0.75
_IMPROVING_SHARE = 0.75
_FIRST_GAP, _GAP_SHRINK, _SMALLEST_GAP = 22, 3, 6  # in hundredths of the steps


@dataclass(frozen=True)
class ApgdRule(UpdateRule):
    """`step_size` is the first step, as a share of the budget."""

    step_size: float

    def begin(self, run: Run) -> Update:
        return _Search(self.step_size, run).update


def checkpoints(steps: int) -> set[int]:
    places, gap = [_FIRST_GAP], _FIRST_GAP
    while places[-1] < 100:
        gap = max(gap - _GAP_SHRINK, _SMALLEST_GAP)
        places.append(places[-1] + gap)
    return {math.ceil(place * steps / 100) for place in places[:-1]}


class _Search:
    def __init__(self, step_size: float, run: Run) -> None:
        self.threat, self.checkpoints = run.threat, checkpoints(run.steps)
        rows = self.threat.center.new_zeros(len(self.threat.center))
        self.size, self.improvements, self.was_halved = rows + step_size, rows, rows.bool()
        self.best_gain = self.gain_at_checkpoint = self.last_gain = rows - torch.inf
        self.best = self.best_gradient = self.last = self.threat.zero()
        self.step = self.last_checkpoint = 0

    def update(self, now: Iterate) -> Tensor:
        better = now.gain > self.best_gain
        self.best = choose_rows(better, now.delta, self.best)
        self.best_gradient = choose_rows(better, now.gradient, self.best_gradient)
        self.best_gain = torch.fmax(now.gain, self.best_gain)
        if self.step == 0:
            self.last, self.gain_at_checkpoint = now.delta, self.best_gain
        else:
            self.improvements = self.improvements + (now.gain > self.last_gain)
        self.last_gain = now.gain
        delta, gradient = self._review(now) if self.step in self.checkpoints else (now.delta, now.gradient)
        ahead = self.threat.project(delta + per_utterance(self.size, delta) * self.threat.steepest_step(gradient))
        share = _NEW_STEP_SHARE if self.step else 1.0
        moved = delta + share * (ahead - delta) + (1 - share) * (delta - self.last)
        self.last, self.step = delta, self.step + 1
        return moved

    def _review(self, now: Iterate) -> tuple[Tensor, Tensor]:
        """Where the search oscillates or has stalled, halve the step and go back to the best point."""
        oscillates = self.improvements < _IMPROVING_SHARE * (self.step - self.last_checkpoint)
        halve = oscillates | (~self.was_halved & (self.best_gain <= self.gain_at_checkpoint))
        self.size = torch.where(halve, self.size / 2, self.size)
        self.was_halved, self.gain_at_checkpoint = halve, self.best_gain
        self.improvements, self.last_checkpoint = torch.zeros_like(self.improvements), self.step
        self.last_gain = torch.where(halve, self.best_gain, now.gain)
        self.last = choose_rows(halve, self.best, self.last)
        return choose_rows(halve, self.best, now.delta), choose_rows(halve, self.best_gradient, now.gradient)
