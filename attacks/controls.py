"""The further attacks against which a figure is checked."""

import math
from collections.abc import Sequence
from dataclasses import fields, replace

from mishear.attacks.attack import Attack
from mishear.attacks.example import Attacker
from mishear.attacks.gradient_free import Noise, Square
from mishear.attacks.objectives import Untargeted, WorseSeparation
from mishear.attacks.options import AttackOptions
from mishear.attacks.threats import THREATS
from mishear.models.pipeline import Pipeline

_FEWEST_QUERIES = 20  # of the search that needs no gradient


def controls_for(attack: Attack, pipeline: Pipeline, budgets: Sequence[float]) -> dict[float, dict[str, Attacker]]:
    """Return the controls of a resolved attack by role, for one budget in the middle of the sweep."""
    threat, steps = THREATS[str(attack.threat)], attack.steps or 1
    attacked = sorted(filter(None, budgets), key=threat.severity)
    if not attacked or attack.objective == WorseSeparation.name:
        return {}
    informative = [eps for eps in attacked if not threat.holds_silence(eps)] or attacked[:1]
    eps = informative[len(informative) // 2]
    wanted: dict[str, Attack] = {"longer": replace(attack, eps=eps, steps=2 * steps)}
    if math.isfinite(eps):
        shared = {field.name: getattr(attack, field.name) for field in fields(AttackOptions) if field.name != "steps"}
        wanted["noise"] = Noise(**shared, eps=eps, seed=attack.seed)
        wanted["square"] = Square(**shared, eps=eps, seed=attack.seed, steps=max(steps, _FEWEST_QUERIES))
    is_untargeted = attack.objective_for(pipeline).name == Untargeted.name
    if is_untargeted and threat.holds_silence_from is not None and not any(map(threat.holds_silence, attacked)):
        wanted["silence"] = replace(attack, eps=threat.holds_silence_from)
    return {eps: {role: wanted[role].build(pipeline) for role in attack.controls if role in wanted}}
