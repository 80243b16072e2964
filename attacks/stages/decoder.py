"""The stages for a model that writes a token at a time and can follow its own text, as Whisper does."""

import math
from dataclasses import replace

from mishear.attacks.breaking import HalfTheWords
from mishear.attacks.decoder_objectives import OwnWordMargins, loses_every_word
from mishear.attacks.ensemble import Stage
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import Untargeted
from mishear.attacks.rules.boundary import START_DB, BoundaryRule
from mishear.attacks.stages.maker import StageMaker
from mishear.attacks.successes import Keep
from mishear.attacks.threats import Snr, Unbounded
from mishear.scoring.breaking import is_broken

_PROGRESS = 0.5  # on the way down to the budget, a transcript is checked each time that the energy falls to this share


def decoder_stages(make: StageMaker) -> list[Stage]:
    """Raise the reference's loss. Then go for the words and a detected language, and then for the words alone."""
    rule, opening_share = make.momentum(2.0, decay=0.4), make.opening_share(0.14)
    opening = make.part(opening_share, Untargeted(2.0), rule, random_start=False)
    searches = [make.part(0.25, OwnWordMargins(), rule, random_start=False)]
    words = make.part(0.75 - opening_share, OwnWordMargins(seeks_language=False), rule)
    if make.whole.threat is Snr and make.whole.eps > START_DB:
        # These steps come on top. Taken from the others, they cost words wherever the decoder does not derail.
        searches.insert(0, replace(make.part(0.1, OwnWordMargins(), rule), warm_up=_from_above(make, 0.45)))
    *searches, words = (replace(own, keep_success=Keep(is_success=loses_every_word)) for own in (*searches, words))
    return [Stage(opening), *map(Stage, searches), Stage(words, continues=True)]


def _from_above(make: StageMaker, share: float) -> AttackLoop:
    """A louder change derails the decoder, and it then stays derailed at an SNR at which no search finds the way."""
    keep = Keep(enough=10 ** (-make.whole.eps / 10), progress=_PROGRESS, is_success=is_broken)
    search = make.part(share, HalfTheWords(OwnWordMargins()), BoundaryRule(), random_start=False)
    return replace(search, threat=Unbounded, eps=math.inf, keep_success=keep)
