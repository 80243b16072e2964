"""An attack by its name, from the plain values of a command or a config file."""

from dataclasses import dataclass, fields, replace
from typing import Any

from mishear.attacks.attack import Attack
from mishear.attacks.catalog import ATTACKS
from mishear.attacks.defaults import Defaults, defaults_for
from mishear.attacks.example import Attacker
from mishear.attacks.options import AttackOptions
from mishear.attacks.pgd import Adam
from mishear.attacks.threats import Unbounded
from mishear.core.errors import InputError, bounded, choose
from mishear.models.pipeline import Pipeline


@dataclass(frozen=True, kw_only=True)
class AttackSettings(AttackOptions):
    """The options that choose an attack and set its fields.

    Args:
        attack: auto, pgd, fgsm, apgd, adam, cw, qin, minimal, noise, square or universal. If unset, auto, or on a chain
            adam, which with an eps of 0.2 is Trinh's PGD. In Python also an `Attack`.
        step_size: A share of the budget for pgd, fgsm and apgd; the manual has the unit of each attack.
        restarts: Runs from different random starts. The worst transcript counts.
        enough_snr: End minimal at a success with this SNR, in dB.
    """

    attack: str | Attack | None = None
    step_size: float | None = bounded(None, above=0, at_most=2)
    restarts: int = 1
    enough_snr: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.attack, str):
            choose("attack", self.attack, ATTACKS)

    @property
    def stored_step_size(self) -> float | None:
        """The step size of an attack that was given as an object."""
        return getattr(self.attack, self.attack.step_size_field, None) if isinstance(self.attack, Attack) else None

    def chosen_attack(self, defaults: Defaults, seed: int = 0) -> Attack:
        """Return the attack, with a field for each option that was set. One that it has no field for is refused."""
        attack = self.attack or (Adam.name if self.threat == Unbounded.name else defaults.attack)
        if isinstance(attack, str):
            attack = ATTACKS[attack](**defaults.fields.get(attack, {}))
        values: dict[str, Any] = {"seed": seed if attack.seed is None else attack.seed}
        for option in fields(AttackSettings):
            if option.name != "attack" and (value := getattr(self, option.name)) != option.default:
                if (field := _field_for(type(attack), option.name)) is None:
                    usable = ", ".join(name for name, kind in ATTACKS.items() if _field_for(kind, option.name))
                    raise InputError(
                        f"the attack {attack.name} takes no --{option.name}, which needs --attack {usable}"
                    )
                values[field] = value
        return replace(attack, **values)

    def build(self, pipeline: Pipeline, eps: float, seed: int = 0) -> Attacker:
        """Return what runs the attack on this pipeline at one budget."""
        return replace(self.chosen_attack(defaults_for(pipeline), seed), eps=eps).resolved([pipeline]).build(pipeline)


def _field_for(kind: type[Attack], option: str) -> str | None:
    name = kind.step_size_field if option == "step_size" else option
    return name if name in kind.__dataclass_fields__ else None
