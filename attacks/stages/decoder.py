"""The stages for a model that writes a token at a time and can follow its own text, as Whisper does."""

from mishear.attacks.decoder_objectives import OwnWordMargins
from mishear.attacks.ensemble import Stage
from mishear.attacks.objectives import Untargeted
from mishear.attacks.stages.maker import StageMaker
from mishear.models.own_text import OwnTextReader


def decoder_stages(make: StageMaker, model: OwnTextReader) -> list[Stage]:
    """Raise the reference's loss, then go for another language where it is detected, and then for each word."""
    rule, words = make.momentum(2.0, decay=0.4), OwnWordMargins(seeks_language=False)
    opening = make.part(share := make.opening_share(0.14), Untargeted(2.0), rule, random_start=False)
    second = make.part(0.25, OwnWordMargins(seeks_language=model.detects_language), rule, random_start=False)
    return [Stage(opening), Stage(second), Stage(make.part(0.75 - share, words, rule), continues=True)]
