"""The stages for a CTC model."""

from mishear.attacks.ctc_objectives import CtcLoss, WordMargins
from mishear.attacks.ensemble import Stage
from mishear.attacks.stages.maker import StageMaker


def ctc_stages(make: StageMaker) -> list[Stage]:
    """Go for the weakest word, then for added words, and then for each word that still stands."""
    opening_share = make.opening_share(0.09)
    opening = make.part(opening_share, CtcLoss(), make.momentum(1.0), random_start=False)
    adding = make.part(0.18, CtcLoss(2.5), make.momentum(1.5))
    margins = make.part(0.82 - opening_share, WordMargins(), make.momentum(1.4, decay=0.6))
    return [Stage(opening), Stage(make.in_both_forms(adding)), Stage(make.in_both_forms(margins), continues=True)]
