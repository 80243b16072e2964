"""What any attack is to its caller."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

from torch import Tensor

from mishear.attacks.threats import Threat
from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import Signal, Waveforms
from mishear.models.pipeline import Pipeline


@dataclass(frozen=True)
class Description:
    """What a result row says of its attack."""

    attack: str
    threat: str
    objective: str
    eps: float
    steps: int
    step_size: float | None
    seed: int
    restarts: int = 1
    through: list[str] | None = None
    made_against: str | None = None
    eps_is_snr: bool = False
    holds_silence: bool = False
    takes_gradient: bool = True


class AdversarialExample(NamedTuple):
    """What an attack made of one batch. Each list has an entry for each utterance.

    Args:
        threat: The allowed perturbations, with the clean input.
        delta: The perturbation: (batch, time), or (batch, bins, frames) under a relative threat.
        failures: Why the attack could not work, or None. Such an utterance says nothing about robustness.
        targets: The texts that a targeted attack aimed at.
        losses: What the attack lowered, at each step that it took.
        gradient_faults: What was wrong with the gradient, even if a search without one made up for it.
    """

    threat: Threat
    delta: Tensor
    failures: list[str | None]
    targets: list[Transcripts] | None = None
    losses: list[list[float]] | None = None
    gradient_faults: list[str | None] | None = None

    @property
    def signal(self) -> Signal:
        """The attacked input of the pipeline, which is a spectrogram under some threats."""
        return self.threat.render(self.delta)

    @property
    def audio(self) -> Waveforms:
        """The attacked audio, before it is rounded to 16 bits."""
        return self.threat.to_audio(self.delta)


class Attacker(Protocol):
    """Anything that attacks a batch: one loop, the worst of several, a fitted pattern or saved audio."""

    @property
    def description(self) -> Description: ...

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample: ...
