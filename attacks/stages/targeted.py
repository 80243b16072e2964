"""The stages towards a target."""

from mishear.attacks.ensemble import Stage
from mishear.attacks.stages.maker import EXPLORE, REFINE, StageMaker


def targeted_stages(make: StageMaker) -> list[Stage]:
    """Lower the target's loss with long steps, and then with short ones."""
    objective = make.whole.objective
    return [
        Stage(make.part(0.6, objective, EXPLORE)),
        Stage(make.in_both_forms(make.part(0.4, objective, REFINE)), continues=True),
    ]
