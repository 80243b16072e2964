"""The attack `auto`."""

from dataclasses import dataclass, replace

from mishear.attacks.attack import Attack
from mishear.attacks.ensemble import Fallback, Stage, WorstOf
from mishear.attacks.gradient_free import Square
from mishear.attacks.rules.searches import NoiseRule, SquareRule
from mishear.attacks.stages.ctc import ctc_stages
from mishear.attacks.stages.decoder import decoder_stages
from mishear.attacks.stages.general import general_stages
from mishear.attacks.stages.maker import EXPLORE, StageMaker
from mishear.attacks.stages.targeted import targeted_stages
from mishear.models.ctc import CtcRecognizer
from mishear.models.own_text import OwnTextReader
from mishear.models.pipeline import Pipeline

_NOISE_STEPS = 5  # the clean input, and four draws
_SEARCH_SHARE = 15  # the gradient-free search takes this many times the steps
_ENOUGH_WER = 2.0  # with every word lost; stopping at 1 would lower a WER over utterances that is still under 100%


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
        make = StageMaker(whole := self.loop(pipeline, EXPLORE))
        enough_wer = 1.0 if whole.description.holds_silence else _ENOUGH_WER
        if whole.objective.is_targeted:
            stages = targeted_stages(make)
        elif isinstance(pipeline.recognizer, CtcRecognizer):
            stages = ctc_stages(make)
        elif isinstance(pipeline.recognizer, OwnTextReader):
            stages, enough_wer = decoder_stages(make), 1.0  # they seek no added words
        else:
            stages = general_stages(make)
        first = stages[0].attack
        if pipeline.defenses:
            stages.append(Stage(make.part(0.3, first.objective, first.rule), ignores_defenses=True))
        noise = replace(make.part(0, first.objective, NoiseRule(1.0), random_start=False), steps=_NOISE_STEPS)
        fallback = Fallback(noise, make.part(_SEARCH_SHARE, first.objective, SquareRule(Square.patch_share)))
        return WorstOf(replace(whole.description, step_size=None), stages, fallback, enough_wer)
