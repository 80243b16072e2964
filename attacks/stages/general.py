"""The stages for any model that has a loss."""

from mishear.attacks.ensemble import Stage
from mishear.attacks.objectives import Untargeted
from mishear.attacks.stages.maker import EXPLORE, REFINE, StageMaker


def general_stages(make: StageMaker) -> list[Stage]:
    """Raise the model's own loss, and then that loss at higher temperatures."""
    return [
        Stage(make.part(0.26, Untargeted(1.0), EXPLORE)),
        Stage(make.in_both_forms(make.part(0.17, Untargeted(1.0), REFINE)), continues=True),
        Stage(make.part(0.2, Untargeted(2.0), EXPLORE)),
        Stage(make.part(0.2, Untargeted(3.0), EXPLORE)),
        Stage(make.in_both_forms(make.part(0.17, Untargeted(3.0), REFINE)), continues=True),
    ]
