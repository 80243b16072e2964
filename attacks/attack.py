"""The base of the named attacks."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.defaults import Defaults, defaults_for
from mishear.attacks.ensemble import Stage, WorstOf
from mishear.attacks.example import Attacker
from mishear.attacks.gradients import ChannelPaths
from mishear.attacks.loop import AttackLoop
from mishear.attacks.objectives import WorseSeparation
from mishear.attacks.options import AttackOptions
from mishear.attacks.rules.base import UpdateRule
from mishear.attacks.threats import THREATS, Linf, RelativeAudio, RelativeSpectrogram, Unbounded
from mishear.attacks.threats.prefix import with_room
from mishear.core.batch import Batch
from mishear.core.errors import InputError, bounded, check_number
from mishear.core.seeding import derive_seed
from mishear.core.settings import as_list
from mishear.defenses.catalog import parse_channels
from mishear.models.pipeline import Pipeline
from mishear.models.recognizer import Recognizer
from mishear.scoring.rule_choice import choose_rule

LARGEST_EPS = 1e6  # far past any budget that means something, and far below float32 overflow

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Attack(AttackOptions, ABC):
    """An attack's settings. Calling it attacks a batch; a subclass says in `build` how.

    Args:
        eps: The budget, in the threat's units. If unset, 0.1, or 0.001 for linf, 0.02 for prefix and 30 dB for snr.
        seed: Fixes random starts. If unset, each call draws one from PyTorch's global generator.
    """

    name: ClassVar[str]
    step_size_field: ClassVar[str] = "relative_step_size"  # the field that --step_size sets
    needs_budget: ClassVar[bool] = True  # its step is a share of the budget
    seeks_quietest: ClassVar[bool] = False  # so it needs a target, and no budget
    can_train: ClassVar[bool] = False
    controls: ClassVar[tuple[str, ...]] = ("noise", "square", "longer", "silence")  # which its figures are checked by

    eps: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (step_size := getattr(self, self.step_size_field, None)) is not None:
            check_number(self.step_size_field, step_size, above=0, at_most=2)

    def __call__(
        self,
        model: Recognizer | Pipeline,
        audio: Tensor,
        texts: Sequence[str | Sequence[str]] | None = None,
        lengths: Tensor | Sequence[int] | None = None,
        sources: Tensor | None = None,
    ) -> Tensor:
        """Return the attacked audio, with the shape, type and device of `audio` and without a graph.

        Under the threat prefix it is longer: every clip starts 10,240 samples (0.64 s) later, so add that to `lengths`.
        The model's weights, gradients and modes stay as they are, so this may run inside a training step.

        Args:
            model: A recogniser, or a `Pipeline` with defences or a separator, on the audio's device.
            audio: (batch, time), mono at 16 kHz in [-1, 1].
            texts: What each clip says; for a mixture, a text for each speaker. If unset, what the model hears.
            lengths: The samples of each clip. What lies beyond them is padding, and is not changed.
            sources: For mixtures, each speaker's clean audio, (batch, speakers, time).
        """
        pipeline = model if isinstance(model, Pipeline) else Pipeline(Recognizer.checked(model))
        batch = Batch.of(audio, texts, lengths, sources)
        if texts is None:
            batch = batch._replace(texts=pipeline.transcribe(batch.waveforms, batch.sources))
        if pipeline is not model:
            recognizer, references = pipeline.recognizer, pipeline.flattened(batch.texts)
            pipeline.text_rule = choose_rule("auto", references, recognizer.writes_prose, recognizer.language or "en")
        example = self.resolved([pipeline]).build(pipeline)(pipeline, batch)
        if failures := list(filter(None, example.failures)):
            log.warning("%s failed on %d of %d clips: %s.", self.name, len(failures), len(audio), failures[0])
        room = example.audio.samples.shape[1] - batch.audio.shape[1]  # for a prefix
        change, audio = example.audio.samples - with_room(batch, room).audio, functional.pad(audio, (room, 0))
        return (audio.detach() + functional.pad(change, (0, audio.shape[1] - change.shape[1]))).to(audio.dtype)

    @abstractmethod
    def build(self, pipeline: Pipeline) -> Attacker:
        """Return what runs this attack, usually `self.loop(pipeline, rule)`. The attack is already `resolved`."""

    def resolved(
        self, pipelines: Sequence[Pipeline], budgets: Sequence[float] = (), defaults: Defaults | None = None
    ) -> Self:
        """Fill the unset fields with what suits all the pipelines, and the `budgets` of a sweep."""
        defaults = defaults or defaults_for(pipelines[0])
        if defaults.threat is None and not self.seeks_quietest:
            takes_spectrograms = all(pipeline.stft for pipeline in pipelines) and not self.through
            threat = (RelativeSpectrogram if takes_spectrograms else RelativeAudio).name
        else:
            is_bounded = self.needs_budget or any(0 < eps < math.inf for eps in budgets or [self.eps or 0])
            threat = (defaults.threat or Linf.name) if is_bounded else Unbounded.name
        values: dict[str, Any] = {"threat": threat, "eps": THREATS[self.threat or threat].one_budget}
        values |= defaults.fields.get(self.name, {})
        if self.seed is None:
            values["seed"] = int(torch.randint(2**62, ()))
        return replace(self, **{name: value for name, value in values.items() if getattr(self, name) is None})

    def loop(self, pipeline: Pipeline, rule: UpdateRule, **options: Any) -> AttackLoop:
        """Return the one optimisation loop with these settings, `rule`, and further fields of `AttackLoop`."""
        assert self.threat and self.steps and self.eps is not None and self.seed is not None
        threat, objective = THREATS[self.threat], self.objective_for(pipeline)
        paths = ChannelPaths(tuple(parse_channels(as_list(self.through))), self.draws)
        if threat is not Unbounded:
            check_number("eps", self.eps, at_least=0, at_most=LARGEST_EPS)
        elif self.needs_budget or self.eps not in threat.default_budgets:
            raise InputError("the threat unbounded takes no eps and needs one of adam, cw, qin, minimal; or use linf")
        if self.seeks_quietest and not objective.is_targeted:
            raise InputError(f"the attack {self.name} looks for the quietest way to a text; give a --target")
        for path in paths.each(pipeline):
            threat.check(path)
        objective.check(pipeline)
        options = ({} if self.stop_early else {"keep_success": None}) | options
        return AttackLoop(self.name, threat, objective, rule, self.eps, self.steps, paths, self.seed, **options)

    def _check_chooses_by_transcripts(self) -> None:
        if self.objective == WorseSeparation.name:
            raise InputError("auto and --restarts choose by transcripts, which the objective separation ignores")

    def _check_one_step(self, advice: str) -> None:
        if self.steps != 1:
            raise InputError(f"{self.name} takes one step, not {self.steps}; set steps to 1, or use {advice}")


@dataclass(frozen=True, kw_only=True)
class RestartableAttack(Attack):
    """An attack that gains from several random starts.

    Args:
        restarts: Runs from different random starts. Each utterance keeps its worst transcript.
    """

    restarts: int = bounded(1, at_least=1, at_most=1000)

    def restarted(self, loop: AttackLoop) -> Attacker:
        """Return `loop`, or the worst of its runs."""
        if self.restarts == 1:
            return loop
        self._check_chooses_by_transcripts()
        again = [replace(loop, seed=derive_seed(loop.seed, run), random_start=True) for run in range(1, self.restarts)]
        return WorstOf(replace(loop.description, restarts=self.restarts), list(map(Stage, [loop, *again])))
