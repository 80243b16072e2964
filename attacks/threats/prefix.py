"""The threat that leaves the clip as it is, and places audio before it."""

import torch
from torch import Tensor
from torch.nn import functional

from mishear.attacks.threats.base import Box
from mishear.core.batch import Batch
from mishear.core.errors import InputError
from mishear.core.signals import Waveforms, row_peaks, zero_padding
from mishear.models.pipeline import Pipeline

PREFIX_SAMPLES = 10_240  # Raina et al.'s 0.64 s


class Prefix(Box):
    """0.64 s of audio before the clip, in which no sample exceeds eps. An eps of 0 adds nothing, not even silence.

    After Raina et al. (2024), Muting Whisper, arXiv:2405.06134. Its clean audio is the clip after silence of that
    length, as `with_room` makes it, so that a prefix is a change like any other.
    """

    name = "prefix"
    default_budgets = (0.0, 0.02)
    one_budget = 0.02

    def __init__(self, pipeline: Pipeline, clean: Waveforms, eps: float) -> None:
        super().__init__(pipeline, clean, eps)
        lengths = clean.lengths.clamp_max(PREFIX_SAMPLES)
        self._set_box(clean.samples, torch.ones_like(clean.samples), lengths, (-1.0, 1.0))

    @classmethod
    def check(cls, pipeline: Pipeline) -> None:
        if pipeline.separator is not None:
            raise InputError(f"the threat {cls.name} is for a single recogniser; on a chain, use linf or snr")

    @property
    def clean_peaks(self) -> Tensor:
        """Those of the speech, since the prefix's own place is silent."""
        return row_peaks(self.center)

    def in_band(self, values: Tensor) -> Tensor:
        """A rule that bounds a norm would otherwise spend most of it on the clip, which cannot change."""
        return zero_padding(values, self.lengths)


def room_for(threat: str, eps: float) -> int:
    """Return the number of samples that an attack under this threat and budget places before a clip."""
    return PREFIX_SAMPLES if threat == Prefix.name and eps else 0


def with_room(batch: Batch, samples: int) -> Batch:
    """Return the batch with this much silence before each clip."""
    return batch._replace(audio=functional.pad(batch.audio, (samples, 0)), lengths=batch.lengths + samples)
