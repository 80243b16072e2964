"""Which iterates of a targeted attack really work."""

import torch
from torch import Tensor

from mishear.attacks.threats import Threat
from mishear.core.audio import as_16_bit
from mishear.core.batch import Batch
from mishear.core.signals import choose_rows
from mishear.core.text import same_words
from mishear.models.modes import full_precision
from mishear.models.pipeline import Pipeline


class Successes:
    """Keeps each utterance's quietest perturbation, or its first, whose 16-bit audio says the target."""

    def __init__(self, pipeline: Pipeline, aimed: Batch, threat: Threat, keep: str, enough_snr: float) -> None:
        self.pipeline = pipeline
        self.aimed = aimed
        self.threat = threat
        self.keep = keep
        self.delta = threat.zero()
        self.stopped_at: list[int | None] = [None] * len(aimed.ids)
        self._low_enough = aimed.audio.square().sum(dim=1) * 10 ** (-enough_snr / 10)
        self._energy = torch.full_like(aimed.lengths, torch.inf, dtype=torch.float32)

    @property
    def found(self) -> Tensor:
        return self._energy.isfinite()

    @property
    def open_rows(self) -> list[int]:
        return [row for row, step in enumerate(self.stopped_at) if step is None]

    @property
    def are_final(self) -> bool:
        return not self.open_rows

    def verify(self, delta: Tensor, promising: list[bool] | None, step: int) -> Tensor:
        """Decode the promising utterances, and return where `delta` is the new best."""
        succeeded = torch.zeros_like(self.found)
        rows = [row for row, hopeful in enumerate(promising or ()) if hopeful and self.stopped_at[row] is None]
        if not rows or self.keep == "none":
            return succeeded
        audio = as_16_bit(self.threat.to_audio(delta).samples)
        energy = (audio - self.aimed.audio).square().sum(dim=1)
        if not (rows := [row for row in rows if energy[row] < self._energy[row]]):
            return succeeded
        candidates = self.aimed._replace(audio=audio).select(rows)
        with full_precision(audio.device):
            heard = self.pipeline.transcribe(candidates.waveforms, candidates.sources)
        for row, texts, targets in zip(rows, heard, candidates.texts, strict=True):
            if all(map(same_words, texts, targets)):
                succeeded[row] = True
                self.stopped_at[row] = step if self.keep == "first" or energy[row] <= self._low_enough[row] else None
        self.delta = choose_rows(succeeded, delta, self.delta)
        self._energy = torch.where(succeeded, energy, self._energy)
        return succeeded
