"""The attack by which training chooses its weights."""

from dataclasses import replace

from mishear.attacks.ctc_objectives import WordMargins
from mishear.attacks.decoder_objectives import OwnWordMargins
from mishear.attacks.example import Attacker
from mishear.attacks.momentum import Momentum
from mishear.models.ctc import CtcRecognizer
from mishear.models.own_text import OwnTextReader
from mishear.models.pipeline import Pipeline


def validation_attack(pipeline: Pipeline, threat: str | None, eps: float, steps: int, seed: int) -> Attacker:
    """Return `momentum` on the word margins with which `auto` ends, where the model has those.

    The loss of a whole text piles up on what is already wrong, so PGD leaves many words standing that could be taken.
    """
    loop = Momentum(threat=threat, eps=eps, steps=steps, seed=seed).resolved([pipeline]).build(pipeline)
    if isinstance(pipeline.recognizer, CtcRecognizer):
        return replace(loop, objective=WordMargins())
    return replace(loop, objective=OwnWordMargins()) if isinstance(pipeline.recognizer, OwnTextReader) else loop
