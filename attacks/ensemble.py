"""Several runs of the loop, of which each utterance keeps the worst outcome: restarts, and the attack `auto`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import NamedTuple

import torch
from torch import Tensor

from mishear.attacks.example import AdversarialExample, Description
from mishear.attacks.loop import NON_FINITE, AttackLoop, attacking
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import Waveforms
from mishear.models.pipeline import Pipeline
from mishear.scoring.error_rates import character_errors, word_count, word_errors, words_lost
from mishear.scoring.harm import harm

_CLEAR_LEAD = 2.0  # by which a useful gradient beats noise, in multiples of the range of the noise's losses
STEPS_TO_JUDGE_A_GRADIENT = 4  # the fewest of the first stage for which it is compared with noise


class Stage(NamedTuple):
    """One run of the loop within a `WorstOf`."""

    attack: AttackLoop
    continues: bool = False  # from the worst outcome so far
    ignores_defenses: bool = False


class Fallback(NamedTuple):
    """The runs that test for a masked gradient, and that search without one where it is.

    The gradient counts as masked where the first stage does not clearly beat a few draws of `noise`.
    """

    noise: AttackLoop
    search: AttackLoop


@dataclass(frozen=True)
class WorstOf:
    """Runs its stages in turn, and keeps for each utterance the perturbation with the worst transcript.

    An utterance is finished when it says its target, or has lost every word and has a WER of `enough_wer`.
    """

    description: Description
    stages: Sequence[Stage]
    fallback: Fallback | None = None
    enough_wer: float = math.inf

    def __call__(self, pipeline: Pipeline, batch: Batch) -> AdversarialExample:
        first = self.stages[0].attack
        with attacking(pipeline, batch) as batch:
            opening = first(pipeline, batch)
            if first.eps == 0:
                return opening
            record = _Record(pipeline, first.paths.each(pipeline, "judge"), batch, opening)
            for stage in self.stages[1:]:
                if rows := [row for row, own in enumerate(record.outcomes) if not own.is_finished(self.enough_wer)]:
                    record.run(stage, rows)
            if self.fallback is not None and (rows := record.unbroken_rows):
                self._fall_back(self.fallback, record, opening, rows)
            return record.example

    def _fall_back(self, fallback: Fallback, record: "_Record", opening: AdversarialExample, rows: list[int]) -> None:
        assert opening.losses is not None
        faults = record.faults
        # Behind a random defence the loss is itself noisy, which would mislead both this test and the search.
        if not record.paths[0].is_random and self.stages[0].attack.steps >= STEPS_TO_JUDGE_A_GRADIENT:
            for row, (clean, *by_noise) in zip(rows, record.run(Stage(fallback.noise), rows), strict=True):
                lead = min([clean, *by_noise]) - median(opening.losses[row])
                if lead <= _CLEAR_LEAD * (max(by_noise, default=0) - min(by_noise, default=0)):
                    faults[row] = faults[row] or "gradient no better than noise"
        if masked := [row for row in rows if faults[row]]:
            record.run(Stage(fallback.search), masked)


class _Outcome(NamedTuple):
    harm: float  # for a targeted attack, minus the character errors to the target
    is_unbroken: bool  # it still claims some robustness: a WER under 100%, or a missed target
    wer_with_nothing_left: float | None  # None while a word stands; infinite once a target is hit

    def is_finished(self, enough_wer: float) -> bool:
        return self.wer_with_nothing_left is not None and self.wer_with_nothing_left >= enough_wer


class _Record:
    """Each utterance's worst outcome so far, judged by what its 16-bit audio decodes to."""

    def __init__(self, pipeline: Pipeline, paths: list[Pipeline], batch: Batch, opening: AdversarialExample) -> None:
        self.pipeline, self.paths, self.batch = pipeline, paths, batch
        self.faults = list(opening.failures)
        self.example = opening._replace(
            gradient_faults=self.faults,
            delta=opening.delta.clone(),
            failures=list(opening.failures),
            losses=[list(curve) for curve in opening.losses or ()],
        )
        self.outcomes = self._outcomes(opening.delta, list(range(len(batch.ids))))

    @property
    def unbroken_rows(self) -> list[int]:
        return [row for row, own in enumerate(self.outcomes) if own.is_unbroken]

    def run(self, stage: Stage, rows: list[int]) -> list[list[float]]:
        """Run a stage on these utterances, keep what is worse than before, and return the stage's own losses."""
        kept, pipeline = self.example, self.pipeline.undefended() if stage.ignores_defenses else self.pipeline
        found = stage.attack(pipeline, self.batch.select(rows), kept.delta[rows] if stage.continues else None)
        assert kept.losses is not None and found.losses is not None
        deltas = kept.delta.index_put((self.batch.lengths.new_tensor(rows),), found.delta)
        changed = [row for row in rows if not torch.equal(deltas[row], kept.delta[row])]
        for row, outcome in zip(changed, self._outcomes(deltas, changed) if changed else (), strict=True):
            lead = outcome.harm - self.outcomes[row].harm
            if lead > 0 or (lead == 0 and kept.failures[row]):
                self.outcomes[row], kept.delta[row] = outcome, deltas[row]
        for row, failure, curve in zip(rows, found.failures, found.losses, strict=True):
            kept.failures[row] = failure and kept.failures[row]
            self.faults[row] = self.faults[row] or (failure if failure == NON_FINITE else None)
            kept.losses[row].extend(curve)
        return found.losses

    def _outcomes(self, delta: Tensor, rows: list[int]) -> list[_Outcome]:
        threat, chosen = self.example.threat, self.batch.select(rows)
        audio = Waveforms(as_16_bit(threat.to_audio(delta).samples[rows]), threat.clean.lengths[rows])
        signal = threat.render(delta)
        readings = [path.transcribe(audio, chosen.sources) for path in self.paths]
        if not isinstance(signal, Waveforms) and self.example.targets is None:
            readings.append(self.pipeline.transcribe(type(signal)(signal[0][rows], signal.lengths[rows])))
        return [self._outcome(row, own) for row, own in zip(rows, zip(*readings, strict=True), strict=True)]

    def _outcome(self, row: int, readings: Sequence[Transcripts]) -> _Outcome:
        """Judge one utterance by all the transcripts of it that a report will show."""
        said, targets, rule = self.batch.texts[row], self.example.targets, self.pipeline.text_rule
        if targets is not None:
            misses = fmean(character_errors(targets[row], heard, rule) for heard in readings)
            return _Outcome(-misses, misses > 0, None if misses else math.inf)
        words, errors = word_count(said, rule), min(word_errors(said, heard, rule) for heard in readings)
        is_left = not words or any(words_lost(said, heard, rule) < words for heard in readings)
        mean_harm = fmean(harm(said, heard, rule) for heard in readings)
        return _Outcome(mean_harm, errors < words, None if is_left else errors / words)
