"""What an evaluation is to measure on one model."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from mishear.attacks import Attack
from mishear.attacks.controls import controls_for
from mishear.attacks.defaults import defaults_for
from mishear.attacks.example import Attacker
from mishear.attacks.threats import THREATS, Linf
from mishear.datamodules.screening import TextCheck
from mishear.datamodules.speech import SpeechSet, spread
from mishear.defenses.transform import Transform
from mishear.models.pipeline import Pipeline

_CHECKED_SHARE, _MOST_CHECKED, _FEWEST_IN_A_BATCH = 0.1, 32, 4


@dataclass(frozen=True)
class Plan:
    """The attacks, one for each budget, and what is kept and checked of them."""

    attacks: Sequence[Attacker]
    saved_ids: Collection[str] = ()  # whose audio is kept
    channels: Sequence[Transform] = ()  # after which the audio is scored again
    controls: Mapping[float, Mapping[str, Attacker]] = field(default_factory=dict)  # by budget and role
    checked_ids: Collection[str] = ()  # which face the controls
    has_true_sources: bool = True
    damages: Sequence[Transform] = ()  # after which only the clean audio is scored again

    def channels_at(self, eps: float) -> list[Transform]:
        """Return the channels after which the audio of this budget is scored again."""
        return list(dict.fromkeys([*(() if eps else self.damages), *self.channels]))


@dataclass(frozen=True)
class Sweep:
    """A resolved attack, and its budgets from the smallest up."""

    attack: Attack
    budgets: list[float]

    @classmethod
    def of(cls, attack: Attack, pipelines: Sequence[Pipeline], budgets: Sequence[float]) -> "Sweep":
        """Without `budgets`, it takes clean audio and the attack's own eps, or else the threat's own sweep."""
        budgets = budgets or ([] if attack.eps is None else [0.0, attack.eps])
        attack = attack.resolved(pipelines, budgets)
        threat = THREATS[str(attack.threat)]
        own = defaults_for(pipelines[0]).linf_budgets.get(attack.name) if threat is Linf else None
        return cls(attack, sorted(set(map(float, budgets or own or threat.default_budgets)), key=threat.severity))

    def text_checks(self, pipelines: Sequence[Pipeline]) -> list[TextCheck]:
        """An attack must spell its texts; scoring alone need not."""
        attacked = pipelines if any(self.budgets) else ()
        return [TextCheck(p.recognizer, self.attack.objective_for(p).texts_to_say) for p in attacked]

    def plan(self, pipeline: Pipeline, speech: SpeechSet | None, checks: int | None) -> Plan:
        """`checks` utterances of `speech` also face the control attacks; if it is None, a tenth of them."""
        utterances = speech.utterances if speech else []
        if checks is None:
            # By the CPU's measure on any device, so that a run checks the same utterances wherever it resumes.
            fewest = _FEWEST_IN_A_BATCH if pipeline.useful_batch_seconds(torch.device("cpu")) == math.inf else 1
            checks = min(max(math.ceil(_CHECKED_SHARE * len(utterances)), fewest), _MOST_CHECKED)
        attacks = [replace(self.attack, eps=eps).build(pipeline) for eps in self.budgets]
        checked_ids = {utterance.id for utterance in spread(utterances, checks)}
        return Plan(attacks, controls=controls_for(self.attack, pipeline, self.budgets), checked_ids=checked_ids)
