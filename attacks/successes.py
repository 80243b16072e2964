"""Which iterates of a targeted attack really work."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from mishear.attacks.costs import Cost, energy_ratio
from mishear.attacks.threats import Threat
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch, Transcripts
from mishear.core.signals import choose_rows
from mishear.models.pipeline import Pipeline
from mishear.scoring.text_rules import TextRule


def says_target(targets: Transcripts, heard: Transcripts, rule: TextRule) -> bool:
    """Say whether every stream has the words of its target."""
    return all(map(rule.same_words, heard, targets))


@dataclass(frozen=True)
class Keep:
    """Says which of a targeted attack's successes to keep: that of the lowest cost. By default the first is enough."""

    cost: Cost = energy_ratio
    enough: float = math.inf  # a success that costs no more ends the search
    progress: float = 1.0  # decoding takes time, so a success must cost less than this share of the last
    is_success: Callable[[Transcripts, Transcripts, TextRule], bool] = says_target  # of the target batch's texts


class Successes:
    """Keeps each utterance's cheapest perturbation whose 16-bit audio says the target on all the `paths`."""

    def __init__(self, paths: Sequence[Pipeline], target_batch: Batch, threat: Threat, keep: Keep | None) -> None:
        self.paths = paths
        self.target_batch = target_batch
        self.threat = threat
        self.keep = keep
        self._measure = (keep or Keep()).cost(threat.clean)
        self.delta = threat.zero()
        self.stopped_at: list[int | None] = [None] * len(target_batch.ids)
        self._costs = torch.full_like(target_batch.lengths, torch.inf, dtype=torch.float32)

    @property
    def found(self) -> Tensor:
        """Whether each utterance has had a success, of shape (batch,)."""
        return self._costs.isfinite()

    @property
    def open_rows(self) -> list[int]:
        """The utterances whose search goes on."""
        return [row for row, step in enumerate(self.stopped_at) if step is None]

    def verify(self, delta: Tensor, promising: list[bool] | None, step: int) -> Tensor:
        """Decode the promising utterances, and return where `delta` is the new best."""
        succeeded = torch.zeros_like(self.found)
        rows = [row for row, hopeful in enumerate(promising or ()) if hopeful and self.stopped_at[row] is None]
        if not rows or self.keep is None:
            return succeeded
        delta = self.threat.deliverable(delta)
        audio = as_16_bit(self.threat.to_audio(delta).samples)
        costs = self._measure(audio - self.target_batch.audio)
        rows = [row for row in rows if costs[row] < self.keep.progress * self._costs[row]]
        for path in self.paths:
            rows = self._succeeding(path, audio, rows, self.keep) if rows else rows
        for row in rows:
            succeeded[row] = True
            self.stopped_at[row] = step if costs[row] <= self.keep.enough else None
        self.delta = choose_rows(succeeded, delta, self.delta)
        self._costs = torch.where(succeeded, costs, self._costs)
        return succeeded

    def _succeeding(self, path: Pipeline, audio: Tensor, rows: list[int], keep: Keep) -> list[int]:
        candidates = self.target_batch._replace(audio=audio).select(rows)
        heard = path.transcribe(candidates.waveforms, candidates.sources)
        outcomes = zip(rows, heard, candidates.texts, strict=True)
        return [row for row, texts, targets in outcomes if keep.is_success(targets, texts, path.text_rule)]
