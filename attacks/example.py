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
    threat: Threat
    delta: Tensor
    # Per utterance, why the attack could not work, or None. Such an utterance says nothing about robustness.
    failures: list[str | None]
    targets: list[Transcripts] | None = None
    # Per utterance, what the attack lowered, at each step that it took.
    losses: list[list[float]] | None = None
    # Per utterance, what was wrong with the gradient, even if a search without one made up for it.
    gradient_faults: list[str | None] | None = None

    @property
    def signal(self) -> Signal:
        return self.threat.render(self.delta)

    @property
    def audio(self) -> Waveforms:
        return self.threat.to_audio(self.delta)


class Attacker(Protocol):
    @property
    def description(self) -> Description: ...

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample: ...
