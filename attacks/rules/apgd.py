"""Croce and Hein's (2020) APGD, with a step size and a schedule for each utterance."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from mishear.attacks.rules.base import Iterate, Run, StatefulRule
from mishear.core.signals import choose_rows, per_utterance

_NEW_STEP_SHARE = 0.75  # of a move; the rest repeats the last move
_IMPROVING_SHARE = 0.75  # of the steps between two checkpoints; with fewer, the search oscillates
_FIRST_GAP, _GAP_SHRINK, _SMALLEST_GAP = 22, 3, 6  # between checkpoints, in hundredths of the steps


class ApgdRule(StatefulRule):
    """Steepest steps with momentum. `step_size` is the first step, as a share of the budget.

    At each checkpoint, an utterance that oscillates or has stalled halves its step and goes back to its best point.
    """

    def search(self, run: Run, iterates: Iterator[Iterate]) -> Iterator[Tensor]:
        threat, schedule, last_checkpoint = run.threat, checkpoints(run.steps), 0
        zeros = threat.center.new_zeros(len(threat.center))
        size, improvements, halve = zeros + self.step_size, zeros, zeros.bool()
        best_gain = last_gain = zeros - torch.inf
        best = best_gradient = threat.zero()
        for step, (delta, gain, gradient, *_) in enumerate(iterates):
            better, best_gain = gain > best_gain, torch.fmax(gain, best_gain)
            best, best_gradient = choose_rows(better, delta, best), choose_rows(better, gradient, best_gradient)
            if step == 0:
                last, gain_at_checkpoint = delta, best_gain
            else:
                improvements = improvements + (gain > last_gain)
            if step in schedule:
                oscillates = improvements < _IMPROVING_SHARE * (step - last_checkpoint)
                halve = oscillates | (~halve & (best_gain <= gain_at_checkpoint))
                size, gain = torch.where(halve, size / 2, size), torch.where(halve, best_gain, gain)
                delta, last = choose_rows(halve, best, delta), choose_rows(halve, best, last)
                gradient = choose_rows(halve, best_gradient, gradient)
                improvements, last_checkpoint, gain_at_checkpoint = zeros, step, best_gain
            ahead = threat.project(delta + per_utterance(size, delta) * threat.steepest_step(gradient))
            share = _NEW_STEP_SHARE if step else 1.0
            yield delta + share * (ahead - delta) + (1 - share) * (delta - last)
            last, last_gain = delta, gain


def checkpoints(steps: int) -> set[int]:
    """Return the steps at which the step size may be halved."""
    places, gap = [_FIRST_GAP], _FIRST_GAP
    while places[-1] < 100:
        gap = max(gap - _GAP_SHRINK, _SMALLEST_GAP)
        places.append(places[-1] + gap)
    return {math.ceil(place * steps / 100) for place in places[:-1]}
