"""The attack `auto`. Its stages were chosen on AN4's validation speakers and LibriSpeech's dev-clean."""

from dataclasses import dataclass, replace
from itertools import count

from mishear.attacks.attack import Attack
from mishear.attacks.ctc_objectives import CtcLoss, WordMargins
from mishear.attacks.ensemble import STEPS_TO_JUDGE_A_GRADIENT, Fallback, Stage, WorstOf
from mishear.attacks.gradient_free import Square
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import Objective, Untargeted
from mishear.attacks.rules.apgd import ApgdRule
from mishear.attacks.rules.base import UpdateRule
from mishear.attacks.rules.momentum import MomentumRule
from mishear.attacks.rules.searches import NoiseRule, SquareRule
from mishear.attacks.threats import RelativeSpectrogram
from mishear.attacks.threats.base import Box
from mishear.attacks.threats.relative import RelativeInTurns
from mishear.core.seeding import derive_seed
from mishear.models.ctc import CtcRecognizer
from mishear.models.pipeline import Pipeline

_NOISE_STEPS = 5  # the clean input, and four draws
_SEARCH_SHARE = 15  # the gradient-free search takes this many times the steps
_ENOUGH_WER = 2.0  # with every word lost; stopping at 1 would lower a WER over utterances that is still under 100%
_EXPLORE, _REFINE = ApgdRule(2.0), ApgdRule(0.5)  # long steps from a random start, and short ones from a good one
_BALL_STEP = 0.3  # of a box's step: in a box each element stops at its own edge, where in a ball a step turns them all


@dataclass(frozen=True, kw_only=True)
class Auto(Attack):
    """Several stages with different losses, of which each utterance keeps its worst transcript.

    It has no step size to tune, and searches without a gradient where that is masked. The idea is that of Croce and
    Hein's (2020) AutoAttack, arXiv:2003.01690, and the stages are mishear's own, for speech.
    """

    name = "auto"

    steps: int = 88  # with its decoding and its test of the gradient, this takes less time than 100 steps of PGD

    def build(self, pipeline: Pipeline) -> WorstOf:
        self._check_chooses_by_transcripts()
        base, steps, numbers = self.loop(pipeline, _EXPLORE), self.steps, count()

        def part(share: float, objective: Objective, rule: UpdateRule, random_start: bool = True) -> AttackLoop:
            own = replace(base, steps=max(1, round(share * steps)), seed=derive_seed(base.seed, next(numbers)))
            return replace(own, objective=objective, rule=rule, random_start=random_start, sees_16_bits=True)

        def in_both_forms(attack: AttackLoop) -> AttackLoop:
            """Under a spectrogram threat, a report shows the errors on the spectrogram and those on its audio."""
            return replace(attack, threat=RelativeInTurns) if base.threat is RelativeSpectrogram else attack

        def momentum(step_size: float, decay: float = MomentumRule.decay) -> MomentumRule:
            return MomentumRule(step_size if issubclass(base.threat, Box) else _BALL_STEP * step_size, decay)

        if base.objective.is_targeted:
            stages = [
                Stage(part(0.6, base.objective, _EXPLORE)),
                Stage(in_both_forms(part(0.4, base.objective, _REFINE)), continues=True),
            ]
        elif isinstance(pipeline.recognizer, CtcRecognizer):
            opening_share = min(0.3, max(0.09, STEPS_TO_JUDGE_A_GRADIENT / steps))
            margins_share = 0.82 - opening_share
            stages = [
                Stage(part(opening_share, CtcLoss(), momentum(1.0), random_start=False)),
                Stage(in_both_forms(part(0.18, CtcLoss(2.5), momentum(1.5)))),
                Stage(in_both_forms(part(margins_share, WordMargins(), momentum(1.4, decay=0.6))), continues=True),
            ]
        else:
            stages = [
                Stage(part(0.26, Untargeted(1.0), _EXPLORE)),
                Stage(in_both_forms(part(0.17, Untargeted(1.0), _REFINE)), continues=True),
                Stage(part(0.2, Untargeted(2.0), _EXPLORE)),
                Stage(part(0.2, Untargeted(3.0), _EXPLORE)),
                Stage(in_both_forms(part(0.17, Untargeted(3.0), _REFINE)), continues=True),
            ]
        first = stages[0].attack
        if pipeline.defenses:
            stages.append(Stage(part(0.3, first.objective, first.rule), ignores_defenses=True))
        noise = replace(part(0, first.objective, NoiseRule(1.0), random_start=False), steps=_NOISE_STEPS)
        fallback = Fallback(noise, part(_SEARCH_SHARE, first.objective, SquareRule(Square.patch_share)))
        enough_wer = 1.0 if base.description.holds_silence else _ENOUGH_WER
        return WorstOf(replace(base.description, step_size=None), stages, fallback, enough_wer)
