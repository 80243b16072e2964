"""Permutation-invariant training of a separator on SI-SDR."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from mishear.core.batch import Batch
from mishear.core.settings import validated
from mishear.lightning_modules.training_module import SCORE, TrainingModule
from mishear.lightning_modules.training_settings import OptimizerConfig
from mishear.models.catalog import as_separator
from mishear.models.modes import full_precision
from mishear.models.separator import Separator
from mishear.scoring.separation import permutation_scores, si_sdr

# The loss stops rewarding a stream past 30 dB, or punishing it below -30 dB, so that no mixture rules a step.
_SOFT_LIMIT = 1e-3
_ENERGY_FLOOR = 1e-8


class SeparatorTraining(TrainingModule):
    """Trains a separator, in place, on the mixtures of a `MixtureDataModule`.

    Validation logs `val_si_sdri` in dB, and its negative as `val_score`.

    Args:
        separator: A separator, or anything that `--separator` takes.
        optimizer: If unset, AdamW at 1e-3.
    """

    model_path = "separator"

    def __init__(
        self,
        separator: Separator | str | Mapping[str, Any],
        optimizer: OptimizerConfig | Mapping[str, Any] | None = None,
    ) -> None:
        model = as_separator(separator)
        super().__init__(model, validated(OptimizerConfig, optimizer or {}), {})
        self.separator = model

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        assert batch.sources is not None
        streams = self.separator(batch.audio)
        with full_precision(self.device):
            losses = -permutation_scores(_pairwise_si_sdr(streams, batch.sources))[1].amax(dim=-1)
        self.step_tally.add_to_mean("train_loss", losses)
        return losses.mean()

    def validation_step(self, batch: Batch, batch_index: int) -> None:
        for row, mixture in enumerate(batch.waveforms.clips()):
            assert batch.sources is not None
            streams, sources = self.separator.separate(mixture), batch.sources[row, :, : len(mixture)]
            best = permutation_scores(si_sdr(streams[:, None], sources))[1].max()
            self.scores.add("si_sdri", float(best - si_sdr(mixture, sources).mean()), weight=1)

    def on_validation_epoch_end(self) -> None:
        gain = self.take_scores().get("si_sdri", 0.0)  # none if all its audio has gone bad
        self.log_shared({"val_si_sdri": gain, SCORE: -gain})


def _pairwise_si_sdr(streams: Tensor, sources: Tensor) -> Tensor:
    """(batch, streams, sources), from one matmul."""
    energies = streams.square().sum(dim=2)[:, :, None] * sources.square().sum(dim=2)[:, None]
    shared = (streams @ sources.mT).square() / (energies + _ENERGY_FLOOR)
    return 10 * torch.log10((shared + _SOFT_LIMIT) / (1 - shared + _SOFT_LIMIT))
