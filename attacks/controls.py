"""The further attacks against which a figure is checked."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mishear.attacks.example import Attacker
from mishear.attacks.objectives import Untargeted, WorseSeparation
from mishear.attacks.recipes import ATTACKS
from mishear.attacks.settings import AttackSettings
from mishear.attacks.threats import THREATS
from mishear.models.pipeline import Pipeline

_FEWEST_QUERIES = 20


def controls_for(
    settings: AttackSettings, pipeline: Pipeline, budgets: Sequence[float], seed: int
) -> dict[float, dict[str, Attacker]]:
    """By role, for one budget in the middle of the sweep. `settings` must be resolved."""
    threat, steps = THREATS[str(settings.threat)], settings.steps or 1
    attacked = sorted(filter(None, budgets), key=threat.severity)
    if not attacked or settings.objective == WorseSeparation.name:
        return {}
    telling = [eps for eps in attacked if not threat.holds_silence(eps)] or attacked[:1]
    eps = telling[len(telling) // 2]
    blind = replace(settings, step_size=None, enough_snr=None, restarts=1)
    wanted = {"longer": (replace(settings, steps=2 * steps), eps)}
    if math.isfinite(eps):
        wanted["noise"] = replace(blind, attack="noise", steps=1), eps
        wanted["square"] = replace(blind, attack="square", steps=max(steps, _FEWEST_QUERIES)), eps
    is_untargeted = settings.objective_for(pipeline).name == Untargeted.name
    if is_untargeted and threat.holds_silence_from is not None and not any(map(threat.holds_silence, attacked)):
        wanted["silence"] = settings, threat.holds_silence_from
    roles = [role for role in ATTACKS[str(settings.attack)].controls if role in wanted]
    return {eps: {role: wanted[role][0].build(pipeline, wanted[role][1], seed) for role in roles}}
