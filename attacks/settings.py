"""Attacks by name, from plain values."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mishear.attacks.ensemble import Stage, WorstOf
from mishear.attacks.example import Attacker
from mishear.attacks.gradients import ChannelPaths
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import ChosenText, Objective, SameWords, Untargeted, WorseSeparation
from mishear.attacks.penalties import PENALTIES
from mishear.attacks.recipes import ATTACKS, THESIS_STEPS, Choices
from mishear.attacks.rules.ascent import Adam
from mishear.attacks.threats import THREATS, Linf, RelativeAudio, RelativeSpectrogram, Threat, Unbounded
from mishear.core.batch import Batch
from mishear.core.errors import InputError, check_number, choose
from mishear.core.seeding import derive_seed
from mishear.defenses.catalog import parse_channels
from mishear.models.pipeline import Pipeline
from mishear.scoring.text_rules import BASIC

LARGEST_EPS = 1e6  # far past any budget that means something, and far below float32 overflow
THESIS_LEARNING_RATE, THESIS_EPS = 1e-3, 0.2
_PENALIZED_LEARNING_RATE = 1e-4  # at the thesis's, the steps themselves are louder than the change needs to be
_SILENCE = "silence"
OBJECTIVES = dict.fromkeys([Untargeted.name, ChosenText.name, _SILENCE, SameWords.name, WorseSeparation.name])


@dataclass(frozen=True)
class AttackSettings:
    """An attack without its budget. None stands for the attack's, or the pipeline's, own default."""

    attack: str | None = None
    threat: str | None = None
    steps: int | None = None
    step_size: float | None = None
    target: str | Sequence[str] | None = None
    objective: str | None = None
    penalty: str = "l2"
    penalty_weight: float = 3.0
    stop_early: bool = True
    enough_snr: float | None = None
    restarts: int = 1
    through: Sequence[str] | None = None
    draws: int = ChannelPaths.draws

    def __post_init__(self) -> None:
        for kind, names in ("attack", ATTACKS), ("threat", THREATS), ("objective", OBJECTIVES), ("penalty", PENALTIES):
            if (name := getattr(self, kind)) is not None:
                choose(kind, name, names)
        for text in self.targets:
            if text.strip() and not BASIC(text):
                raise InputError(f"the target {text!r} has no words; for silence, give an empty one")
        if self.objective is not None and (self.objective == ChosenText.name) != bool(self.targets):
            raise InputError(f"the objective {self.objective} {'takes no' if self.targets else 'needs a'} --target")
        if self.steps is not None:
            check_number("steps", self.steps, at_least=1)
        if self.step_size is not None:
            check_number("step_size", self.step_size, above=0, at_most=2)
        if self.enough_snr is not None:
            check_number("enough_snr", self.enough_snr, at_least=0, at_most=100)
            if self.attack != "minimal":
                raise InputError("--enough_snr needs --attack minimal")
        check_number("restarts", self.restarts, at_least=1, at_most=1000)
        if self.restarts > 1 and not (self.attack and ATTACKS[self.attack].can_restart):
            usable = ", ".join(name for name, recipe in ATTACKS.items() if recipe.can_restart)
            raise InputError(f"--restarts needs an --attack with a random start: {usable}")
        check_number("draws", self.draws, at_least=1, at_most=1000)
        parse_channels(self.through)
        check_number("penalty_weight", self.penalty_weight, at_least=0)
        penalty_changed = (self.penalty, self.penalty_weight) != (AttackSettings.penalty, AttackSettings.penalty_weight)
        if penalty_changed and self.objective != WorseSeparation.name:
            raise InputError("--penalty and --penalty_weight need --objective separation")

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.target,) if isinstance(self.target, str) else tuple(self.target or ())

    def resolved(self, pipelines: Sequence[Pipeline], budgets: Sequence[float] = ()) -> "AttackSettings":
        """With the attack, threat and steps that suit all the pipelines. For a chain, these are the thesis's."""
        is_chain = any(pipeline.separator is not None for pipeline in pipelines)
        attack = self.attack or ("adam" if is_chain or self.threat == Unbounded.name else "auto")
        recipe = ATTACKS[attack]
        threat: type[Threat]
        if not is_chain and not recipe.seeks_quietest:
            takes_spectrograms = all(pipeline.stft for pipeline in pipelines) and not self.through
            threat = RelativeSpectrogram if takes_spectrograms else RelativeAudio
        else:
            threat = Linf if recipe.needs_budget or any(0 < eps < math.inf for eps in budgets) else Unbounded
        steps = self.steps or (THESIS_STEPS if is_chain and attack == "pgd" else recipe.steps)
        return replace(self, attack=attack, threat=self.threat or threat.name, steps=steps)

    def default_budgets(self, pipeline: Pipeline) -> tuple[float, ...]:
        settings = self.resolved([pipeline])
        threat = THREATS[str(settings.threat)]
        as_in_thesis = (
            threat is Linf and pipeline.separator is not None and settings.attack in ("adam", "pgd", "minimal")
        )
        return (0.0, THESIS_EPS) if as_in_thesis else threat.default_budgets

    def build(self, pipeline: Pipeline, eps: float, seed: int = 0, fitting: Iterable[Batch] | None = None) -> Attacker:
        """`fitting` is the data of a universal perturbation."""
        settings = self.resolved([pipeline], [eps])
        base = settings._base(pipeline, eps, seed)
        choices = Choices(pipeline, base.steps, self.step_size, self.enough_snr, fitting)
        attack = ATTACKS[base.name].build(base, choices)
        if self.restarts > 1:
            assert isinstance(attack, AttackLoop)
            again = [replace(attack, seed=derive_seed(seed, run), random_start=True) for run in range(1, self.restarts)]
            attack = WorstOf(replace(attack.description, restarts=self.restarts), list(map(Stage, [attack, *again])))
        return attack

    def for_training(self, pipeline: Pipeline, eps: float) -> AttackLoop:
        """PGD unless another is named. It returns its last iterate, which saves a pass."""
        name, usable = self.attack or "pgd", [name for name, recipe in ATTACKS.items() if recipe.can_train]
        if name not in usable or self.threat == Unbounded.name:
            raise InputError(f"training needs an untargeted attack with a budget: one of {', '.join(usable)}")
        attack = replace(self, attack=name).build(pipeline, eps)
        assert isinstance(attack, AttackLoop)
        return replace(attack, keep_best=False)

    def _base(self, pipeline: Pipeline, eps: float, seed: int) -> AttackLoop:
        """The thesis's attack, once the combination is known to make sense."""
        name, threat, objective = str(self.attack), THREATS[str(self.threat)], self.objective_for(pipeline)
        recipe, paths = ATTACKS[name], ChannelPaths(tuple(parse_channels(self.through)), self.draws)
        if threat is not Unbounded:
            check_number("eps", eps, at_least=0, at_most=LARGEST_EPS)
        elif recipe.needs_budget or eps not in threat.default_budgets:
            names = ", ".join(name for name, other in ATTACKS.items() if not other.needs_budget)
            raise InputError(f"the threat unbounded takes no eps and needs one of the attacks {names}; or use linf")
        if recipe.seeks_quietest and not objective.is_targeted:
            raise InputError(f"the attack {name} looks for the quietest way to a text; give a --target")
        if isinstance(objective, WorseSeparation) and (name == "auto" or self.restarts > 1):
            raise InputError("auto and --restarts choose by transcripts, which the objective separation ignores")
        for path in paths.each(pipeline):
            threat.check(path)
        objective.check(pipeline)
        rate = _PENALIZED_LEARNING_RATE if isinstance(objective, WorseSeparation) else THESIS_LEARNING_RATE
        rate = min(rate, eps / 4) if issubclass(threat, Linf) else eps / 10
        rule, steps = Adam(self.step_size or rate), self.steps or recipe.steps
        adam = AttackLoop(name, threat, objective, rule, eps, steps, random_start=False, paths=paths, seed=seed)
        return adam if self.stop_early else replace(adam, keep_success=None)

    def objective_for(self, pipeline: Pipeline) -> Objective:
        if self.targets or self.objective == _SILENCE:
            return ChosenText(self.targets or ("",))
        if self.objective == WorseSeparation.name:
            return WorseSeparation(PENALTIES[self.penalty], self.penalty_weight)
        by_default = self.objective is None and pipeline.streams > 1
        return SameWords() if by_default or self.objective == SameWords.name else Untargeted()
