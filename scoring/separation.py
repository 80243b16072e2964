"""How well separated streams match their speakers. Signals are unpadded, with time on the last axis."""

from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor
from torchmetrics.functional.audio import scale_invariant_signal_distortion_ratio, signal_noise_ratio


class SeparationScores(NamedTuple):
    """The quality of one mixture's streams under attack, in dB and averaged over speakers.

    `si_sdri_db` is the gain in SI-SDR over the mixture itself. Takahashi et al.'s DS is the plain SDR that the streams
    lose through the attack, and their DSA is what they would lose if the change were only added to them.
    """

    si_sdr_db: float
    si_sdri_db: float
    ds_db: float
    dsa_db: float


def si_sdr(estimates: Tensor, sources: Tensor) -> Tensor:
    """Return the scale-invariant signal-to-distortion ratio in dB. The two shapes are broadcast."""
    # torchmetrics adds the dtype's epsilon to each energy, which in float32 would swamp a quiet stream.
    estimates, sources = torch.broadcast_tensors(estimates.double(), sources.double())
    return scale_invariant_signal_distortion_ratio(estimates, sources, zero_mean=True).float()


def permutation_scores(pairwise: Tensor) -> tuple[Tensor, Tensor]:
    """Return every order of the streams, and each order's mean score (..., orders).

    `pairwise` is (..., streams, speakers): the score of each stream as each speaker.
    """
    speakers = torch.arange(pairwise.shape[-1], device=pairwise.device)
    orders = torch.tensor(list(permutations(range(len(speakers)))), device=pairwise.device)
    return orders, pairwise[..., orders, speakers].mean(dim=-1)


def best_order(streams: Tensor, sources: Tensor) -> Tensor:
    """Return, for each speaker of one mixture, the index of the stream that holds them."""
    orders, scores = permutation_scores(si_sdr(streams.detach()[:, None], sources))
    return orders[scores.argmax(dim=-1)]


def separation_scores(
    sources: Tensor, mixture: Tensor, change: Tensor, before: Tensor, after: Tensor
) -> SeparationScores:
    """Score one mixture. `before` and `after` are its streams without and with the change, in the speakers' order."""

    def sdr(estimates: Tensor) -> float:
        return float(signal_noise_ratio(estimates.double(), sources.double()).mean())

    quality = float(si_sdr(after, sources).mean())
    return SeparationScores(
        si_sdr_db=quality,
        si_sdri_db=quality - float(si_sdr(mixture, sources).mean()),
        ds_db=sdr(before) - sdr(after),
        dsa_db=sdr(before) - sdr(before + change),
    )
