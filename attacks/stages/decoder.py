"""The stages for a model that writes a token at a time and can follow its own text, as Whisper does."""

from dataclasses import replace

from mishear.attacks.decoder_objectives import OwnWordMargins, loses_every_word
from mishear.attacks.ensemble import Stage
from mishear.attacks.objectives import Untargeted
from mishear.attacks.stages.maker import StageMaker
from mishear.attacks.successes import Keep


def decoder_stages(make: StageMaker) -> list[Stage]:
    """Raise the reference's loss. Then go for the words and a detected language, and then for the words alone."""
    rule, opening_share = make.momentum(2.0, decay=0.4), make.opening_share(0.14)
    opening = make.part(opening_share, Untargeted(2.0), rule, random_start=False)
    language = make.part(0.25, OwnWordMargins(), rule, random_start=False)
    words = make.part(0.75 - opening_share, OwnWordMargins(seeks_language=False), rule)
    language, words = (replace(own, keep_success=Keep(is_success=loses_every_word)) for own in (language, words))
    return [Stage(opening), Stage(language), Stage(words, continues=True)]
