"""The options that every attack has."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mishear.attacks.defaults import defaults_for
from mishear.attacks.gradients import ChannelPaths
from mishear.attacks.objectives import ChosenText, Objective, SameWords, Untargeted, WorseSeparation
from mishear.attacks.penalties import PENALTIES
from mishear.attacks.threats import THREATS
from mishear.core.errors import Bounded, InputError, bounded, check_number, choose
from mishear.core.settings import as_list
from mishear.defenses.catalog import CHANNELS, parse_channels
from mishear.models.pipeline import Pipeline
from mishear.scoring.text_rules import BASIC

SILENCE = "silence"
_OBJECTIVES = dict.fromkeys([Untargeted.name, ChosenText.name, SILENCE, SameWords.name, WorseSeparation.name])


@dataclass(frozen=True, kw_only=True)
class AttackOptions(Bounded):
    """What the attacker may change, what it wants, and how long it tries.

    Args:
        threat: What the attacker may change. If unset, the threat that suits the model.
        steps: The steps of the attack. If unset, its own number.
        target: A text for every stream, or one for each speaker. An empty text asks for silence.
        objective: untargeted or silence; for a chain also same-words or separation.
        penalty: l2 or stpr: how the objective separation measures the change.
        penalty_weight: The weight of that penalty.
        stop_early: End a targeted attack at its first success.
        through: Also optimise through these channels, each with an optional :SETTING.
        draws: The draws of a random defence or channel in each step.
    """

    threat: str | None = field(default=None, metadata={"names": THREATS})
    steps: int | None = None
    target: str | Sequence[str] | None = None
    objective: str | None = None
    penalty: str = "l2"
    penalty_weight: float = bounded(3.0, at_least=0)
    stop_early: bool = True
    through: str | Sequence[str] | None = field(default=None, metadata={"repeats": "+", "names": CHANNELS})
    draws: int = bounded(ChannelPaths.draws, at_least=1, at_most=1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        for kind, names in ("threat", THREATS), ("objective", _OBJECTIVES), ("penalty", PENALTIES):
            if (name := getattr(self, kind)) is not None:
                choose(kind, name, names)
        for text in (targets := as_list(self.target)):
            if text.strip() and not BASIC(text):
                raise InputError(f"the target {text!r} has no words; for silence, give an empty one")
        if self.objective is not None and (self.objective == ChosenText.name) != bool(targets):
            raise InputError(f"the objective {self.objective} {'takes no' if targets else 'needs a'} --target")
        if self.steps is not None:  # not `bounded`, since most attacks declare this field again
            check_number("steps", self.steps, at_least=1)
        parse_channels(as_list(self.through))
        penalty_changed = (self.penalty, self.penalty_weight) != (AttackOptions.penalty, AttackOptions.penalty_weight)
        if penalty_changed and self.objective != WorseSeparation.name:
            raise InputError("--penalty and --penalty_weight need --objective separation")

    def objective_for(self, pipeline: Pipeline) -> Objective:
        """Return what the attacker wants of this pipeline."""
        name = self.objective or (defaults_for(pipeline).objective if pipeline.streams > 1 else Untargeted.name)
        if (targets := as_list(self.target)) or name == SILENCE:
            return ChosenText(tuple(targets or [""]))
        if name == WorseSeparation.name:
            return WorseSeparation(PENALTIES[self.penalty], self.penalty_weight)
        return SameWords() if name == SameWords.name else Untargeted()
