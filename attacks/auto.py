"""The attack `auto`: the stages, chosen on AN4's validation speakers. It has no settings but its length."""

from dataclasses import replace
from itertools import count

from mishear.attacks.ensemble import Fallback, Stage, WorstOf
from mishear.attacks.loop import Attack
from mishear.attacks.objectives import Mistakes, Objective
from mishear.attacks.rules.apgd import Apgd
from mishear.attacks.rules.base import UpdateRule
from mishear.attacks.rules.searches import Noise, Square
from mishear.attacks.threats import RelativeAudio, RelativeSpectrogram
from mishear.core.seeding import derive_seed
from mishear.models.pipeline import Pipeline

DEFAULT_STEPS = 60  # with its decoding and its test of the gradient, this takes less time than 100 steps of PGD
_NOISE_STEPS = 5  # the clean input, and four draws
_SEARCH_SHARE = 15  # times the steps
_EXPLORE, _REFINE = Apgd(2.0), Apgd(0.5)


def auto(base: Attack, pipeline: Pipeline, steps: int) -> WorstOf:
    numbers = count()

    def part(share: float, objective: Objective, rule: UpdateRule) -> Attack:
        own = replace(base, steps=max(1, round(share * steps)), seed=derive_seed(base.seed, next(numbers)))
        return replace(own, objective=objective, rule=rule, random_start=True, sees_16_bits=True)

    def refine_as_audio(share: float, objective: Objective) -> Stage:
        """A spectrogram threat has the same ball as audio, where only errors that outlast the resynthesis count."""
        threat = RelativeAudio if base.threat is RelativeSpectrogram else base.threat
        return Stage(replace(part(share, objective, _REFINE), threat=threat), continues=True)

    plain = base.objective if base.objective.is_targeted else Mistakes(1.0)
    if base.objective.is_targeted:
        stages = [Stage(part(0.6, plain, _EXPLORE)), refine_as_audio(0.4, plain)]
    else:
        stages = [
            Stage(part(0.26, plain, _EXPLORE)),
            refine_as_audio(0.17, plain),
            Stage(part(0.2, Mistakes(2.0), _EXPLORE)),
            Stage(part(0.2, Mistakes(3.0), _EXPLORE)),
            refine_as_audio(0.17, Mistakes(3.0)),
        ]
    if pipeline.defenses:
        stages.append(Stage(part(0.3, plain, _EXPLORE), ignores_defenses=True))
    noise = replace(part(0, plain, Noise(1.0)), steps=_NOISE_STEPS, random_start=False)
    fallback = Fallback(noise, part(_SEARCH_SHARE, plain, Square(0.25)))
    return WorstOf(replace(base.description, steps=steps, step_size=None), stages, fallback)
