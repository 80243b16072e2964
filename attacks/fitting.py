"""Which audio each step of a universal attack's fit takes its gradient from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, repeat

import torch
from torch import Tensor

from mishear.attacks.gradients import GradientEstimator
from mishear.attacks.loop import AttackLoop, attacking
from mishear.attacks.threats import Threat
from mishear.core.audio import within_full_scale
from mishear.core.batch import Batch
from mishear.core.seeding import generator_for
from mishear.core.signals import SAMPLE_RATE, Waveforms, choose_rows, per_utterance, row_norms
from mishear.models.pipeline import Pipeline

_POOL_SIZE = 4
_MOST_VISITS = 10  # so that a hopeless clip does not stay for good
_FIRST_SECONDS, _LAST_SECONDS = 2, 24  # of a clip that count. Short clips are cheap, and long ones are the hardest
_LATEST_START = SAMPLE_RATE  # speech that follows the prefix at once is far harder to mute than speech after a pause
_LOUDEST = 2.0  # a clip's gain lies between this and its inverse


def laid_out(pattern: Tensor, threat: Threat) -> Tensor:
    """Return the perturbation in which `pattern` repeats, and says what share of its radius each element uses."""
    width = threat.radius.shape[-1]
    return threat.radius * pattern.tile(-(-width // pattern.shape[-1]))[..., :width]


class FreshBatches:
    """Each step takes the next batch."""

    def __init__(self, attack: AttackLoop, pipeline: Pipeline, batches: Iterable[Batch], device: torch.device) -> None:
        self.attack, self.pipeline = attack, pipeline
        self.batches: Iterator[Batch] = (batch.to(device) for batch in chain.from_iterable(repeat(batches)))

    def skip(self, steps: int) -> None:
        """Pass over a batch for each step that was taken before a stop."""
        for _ in range(steps):
            next(self.batches)

    def gradient(self, pattern: Tensor, step: int) -> Tensor:
        """Return the direction in which the pattern gains, at this step of the fit."""
        with attacking(self.pipeline, next(self.batches)) as batch:
            return _gain_and_gradient(self.attack.estimator(self.pipeline, batch), pattern)[1]


@dataclass
class _Member:
    batch: Batch
    estimator: GradientEstimator
    gain: float = 0.0
    visits: int = 0


class HardestClips(FreshBatches):
    """Steps go round a few single clips, and after each round the easiest makes way for a new one.

    So the work goes to the clips that still resist, and Whisper can reuse most of it when it meets a clip again.
    """

    def __init__(self, attack: AttackLoop, pipeline: Pipeline, batches: Iterable[Batch], device: torch.device) -> None:
        super().__init__(attack, pipeline, batches, device)
        self._pool: dict[int, _Member] = {}

    def gradient(self, pattern: Tensor, step: int) -> Tensor:
        if (place := step % _POOL_SIZE) == 0 and self._pool:
            del self._pool[max(self._pool, key=lambda own: self._pool[own].gain)]
        if place not in self._pool or self._pool[place].visits == _MOST_VISITS:
            with attacking(self.pipeline, self._next_clip(step)) as batch:
                self._pool[place] = _Member(batch, self.attack.estimator(self.pipeline, batch))
        member = self._pool[place]
        with attacking(self.pipeline, member.batch):
            gains, gradient = _gain_and_gradient(member.estimator, pattern)
        member.gain, member.visits = float(gains), member.visits + 1
        return gradient

    def _next_clip(self, step: int) -> Batch:
        batch = next(self.batches)
        choice, start, level = torch.rand(3, generator=generator_for(self.attack.seed, step)).tolist()
        row = int(choice * len(batch.ids))
        clip = batch.waveforms.clips()[row]
        if self.attack.objective.is_targeted:  # any other needs all the words of the reference
            seconds = _FIRST_SECONDS * (_LAST_SECONDS / _FIRST_SECONDS) ** (step / self.attack.steps)
            clip = clip[int(start * min(_LATEST_START, len(clip) // 2)) :][: int(seconds * SAMPLE_RATE)]
        audio = Waveforms.from_clips([within_full_scale(clip * _LOUDEST ** (2 * level - 1))])
        return Batch([batch.ids[row]], *audio, [batch.texts[row]])


def _gain_and_gradient(estimator: GradientEstimator, pattern: Tensor) -> tuple[Tensor, Tensor]:
    threat = estimator.threat
    with torch.enable_grad():
        pattern = pattern.detach().requires_grad_()
        delta = laid_out(pattern, threat)
    gain, gradient = estimator.gain_and_gradient(threat.project(delta), list(range(len(delta))))
    gradient = choose_rows(gradient.flatten(1).isfinite().all(dim=1), gradient, gradient.new_zeros(()))
    # Every utterance gets an equal say, or those that are already destroyed would decide.
    sizes = row_norms(gradient * threat.radius).clamp_min(1e-20)
    return gain.values, torch.autograd.grad(delta, pattern, gradient / per_utterance(sizes, gradient))[0]
