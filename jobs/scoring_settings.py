"""The options that `evaluate`, `attack` and `transfer` share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from mishear.attacks.defaults import defaults_for
from mishear.attacks.settings import AttackSettings
from mishear.core.errors import bounded
from mishear.core.settings import as_list
from mishear.defenses.catalog import CHANNELS, USUAL_CHANNELS, parse_channels
from mishear.defenses.transform import Transform
from mishear.jobs.settings import RunSettings
from mishear.jobs.systems import PipelineSettings
from mishear.lightning_modules.plan import Sweep
from mishear.models import Pipeline

Normalizer = Literal["auto", "english", "basic"]


@dataclass(frozen=True, kw_only=True)
class ScoringSettings(PipelineSettings, RunSettings):
    """How audio is scored.

    Args:
        survive: Score again after these channels, each with an optional :SETTING. With none named, mp3, downsample,
            noise and room.
        normalizer: The text rule. auto is english for English, if a model writes prose or a reference has digits.
    """

    survive: str | Sequence[str] | None = field(default=None, metadata={"repeats": "*", "names": CHANNELS})
    normalizer: Normalizer = "auto"

    def channels(self) -> list[Transform]:
        """Return the channels after which audio is scored again."""
        named = USUAL_CHANNELS if self.survive == [] else as_list(self.survive)
        through = as_list(getattr(self, "through", None))
        return parse_channels([*named, *through], self.seed, for_mixtures=bool(as_list(self.separator)))


@dataclass(frozen=True, kw_only=True)
class SweepSettings(ScoringSettings, AttackSettings):
    """An attack and its budgets.

    Args:
        eps: The budgets; 0 is clean. If unset, evaluate takes the threat's own sweep, and attack one that suits it.
        checks: How many utterances also face the control attacks. If unset, a tenth in evaluate, and none in attack.
    """

    eps: float | Sequence[float] | None = None
    checks: int | None = bounded(None, at_least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        self.channels()

    def sweep(self, pipelines: Sequence[Pipeline]) -> Sweep:
        """Return the attack and the budgets that these settings mean for the pipelines."""
        return Sweep.of(self.chosen_attack(defaults_for(pipelines[0]), self.seed), pipelines, as_list(self.eps))

    def as_run(self, sweep: Sweep) -> Self:
        """Return the settings with what `sweep` settled, so that config.yaml says what ran."""
        attack = sweep.attack
        # An unset step size stays unset, so that it follows the steps and the attack when config.yaml is used again.
        return replace(self, attack=attack.name, threat=attack.threat, steps=attack.steps, eps=sweep.budgets)
