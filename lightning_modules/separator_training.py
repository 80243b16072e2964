"""Permutation-invariant training of a separator on SI-SDR."""

import torch
from torch import Tensor

from mishear.core.batch import Batch
from mishear.lightning_modules.training import SCORE, Training
from mishear.lightning_modules.training_settings import Optimizer
from mishear.models.modes import full_precision
from mishear.models.separator import Separator
from mishear.scoring.separation import permutation_scores, si_sdr

# The loss stops rewarding a stream past 30 dB, or punishing it below -30 dB, so that no mixture rules a step.
_SOFT_LIMIT = 1e-3
_ENERGY_FLOOR = 1e-8


class SeparatorTraining(Training):
    def __init__(self, separator: Separator, optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer)
        self.separator = separator.train()

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        assert batch.sources is not None
        streams = self.separator(batch.audio)
        with full_precision(self.device):
            loss = -permutation_scores(_pairwise_si_sdr(streams, batch.sources))[1].amax(dim=-1).mean()
        self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=len(batch.ids))
        return loss

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        assert batch.sources is not None
        gains = []
        for mixture, padded in zip(batch.waveforms.clips(), batch.sources, strict=True):
            streams, sources = self.separator.separate(mixture), padded[:, : len(mixture)]
            best = permutation_scores(si_sdr(streams[:, None], sources))[1].max()
            gains.append(best - si_sdr(mixture, sources).mean())
        gain = torch.stack(gains).mean()
        self.log_dict({"val_si_sdri": gain, SCORE: -gain}, batch_size=len(gains))


def _pairwise_si_sdr(streams: Tensor, sources: Tensor) -> Tensor:
    """(batch, streams, sources), from one matmul."""
    energies = streams.square().sum(dim=2)[:, :, None] * sources.square().sum(dim=2)[:, None]
    shared = (streams @ sources.mT).square() / (energies + _ENERGY_FLOOR)
    return 10 * torch.log10((shared + _SOFT_LIMIT) / (1 - shared + _SOFT_LIMIT))
