"""An attack by its name, from the plain values of a command or a config file."""

from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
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
        attack: If unset, auto, or on a chain adam, which with an eps of 0.2 is Trinh's PGD. In Python also an `Attack`.
        step_size: A share of the budget for pgd, fgsm and apgd; the manual has the unit of each attack.
        restarts: Runs from different random starts. The worst transcript counts.
        enough_snr: End minimal at a success with this SNR, in dB.
        attack_fields: The names and values of an attack's fields that have no option, as config.yaml holds them.
    """

    attack: str | Attack | None = field(default=None, metadata={"names": ATTACKS})
    step_size: float | None = bounded(None, above=0, at_most=2)
    restarts: int = 1
    enough_snr: float | None = None
    attack_fields: list[tuple[str, Any]] | None = field(default=None, metadata={"python_only": True})

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.attack, str):
            choose("attack", self.attack, ATTACKS)

    def chosen_attack(self, defaults: Defaults, seed: int = 0) -> Attack:
        """Return the attack, with a field for each option that was set. One that it has no field for is refused."""
        attack = self.attack or (Adam.name if self.threat == Unbounded.name else defaults.attack)
        if isinstance(attack, str):
            attack = ATTACKS[attack](**defaults.fields.get(attack, {}))
        options = {
            own.name: getattr(self, own.name)
            for own in fields(AttackSettings)
            if getattr(self, own.name) != own.default
        }
        values: dict[str, Any] = {"seed": seed}
        for option, value in (options | dict(self.attack_fields or ())).items():
            if name := _field_for(type(attack), option):
                values[name] = value
            elif option not in ("attack", "attack_fields"):
                usable = ", ".join(name for name, kind in ATTACKS.items() if _field_for(kind, option)) or "of your own"
                raise InputError(f"the attack {attack.name} takes no --{option}, which needs --attack {usable}")
        return replace(attack, **values)

    def build(self, pipeline: Pipeline, eps: float, seed: int = 0) -> Attacker:
        """Return what runs the attack on this pipeline at one budget."""
        return replace(self.chosen_attack(defaults_for(pipeline), seed), eps=eps).resolved([pipeline]).build(pipeline)


def options_of(attack: Attack, known: Collection[str]) -> dict[str, Any]:
    """Return an attack's fields as the options of a job. Those that are not among its `known` ones go together."""
    options, others = {}, []
    for own in fields(attack):
        name, value = "step_size" if own.name == attack.step_size_field else own.name, getattr(attack, own.name)
        if name in known and (value is not None or name not in ("eps", "seed")):
            options[name] = value
        elif value != own.default and isinstance(value, int | float | str | list | tuple) and own.repr:
            others.append((name, value))
    return options | {"attack_fields": others or None}


def _field_for(kind: type[Attack], option: str) -> str | None:
    name = kind.step_size_field if option == "step_size" else option
    return name if name in kind.__dataclass_fields__ else None
